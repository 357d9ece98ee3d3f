"""XML as SEFAZ writes and wants it."""

from lxml import etree

NFE = "http://www.portalfiscal.inf.br/nfe"
DSIG = "http://www.w3.org/2000/09/xmldsig#"
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'

Element = etree._Element


def parse(document: bytes) -> Element:
    """Raises `XMLSyntaxError`. Expands no entity and fetches nothing."""
    # A parser serves one thread at a time, and a new one is cheap.
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    return etree.fromstring(document, parser)


def find(element: Element, path: str) -> Element | None:
    """The element at a path of local names, taking the first child of each name."""
    found: Element | None = element
    for name in path.split("/"):
        found = None if found is None else next(found.iterchildren("{*}" + name), None)
    return found


def text(element: Element, path: str) -> str:
    found = find(element, path)
    return "" if found is None else (found.text or "").strip()


def local_name(element: Element) -> str:
    return etree.QName(element).localname


def serialize(element: Element) -> str:
    return etree.tostring(element, encoding="unicode", with_tail=False)
