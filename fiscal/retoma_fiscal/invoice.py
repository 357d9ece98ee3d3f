"""Reads an NF-e as an ERP writes it, and refuses one that SEFAZ could not take."""

import re
from dataclasses import dataclass

from lxml import etree

from retoma import InvalidInput
from retoma_fiscal import access_key, markup, schema
from retoma_fiscal.markup import DSIG, NFE, Element
from retoma_fiscal.settings import Environment, Settings

# SEFAZ takes messages of 500 KB, and may just hang up on more. The rest is for the signature and envelope.
MAX_BYTES = 490_000
# Dropping namespaces takes time for each pair of a declaration and an element, repeated ones included.
# This many lets each of an invoice's 990 items declare three.
MAX_DECLARATIONS = 3000
_XSI = "http://www.w3.org/2001/XMLSchema-instance"
ENVIRONMENTS: dict[str, Environment] = {"1": "production", "2": "homologation"}


@dataclass(frozen=True)
class Invoice:
    key: str
    environment: Environment
    # A CNPJ, or a CPF.
    issuer: str
    # Unsigned, with no prefixes and nothing between tags.
    xml: str


def read(document: bytes, settings: Settings) -> Invoice:
    """Raises `InvalidInput`."""
    nfe = _bare(_unwrapped(_parsed(document)))
    xml = markup.serialize(nfe)
    if (size := len(xml.encode())) > MAX_BYTES:
        raise InvalidInput(
            f"The invoice has {size} bytes without its indentation. The limit is {MAX_BYTES}, "
            "so that it fits in a message to SEFAZ."
        )
    if faults := schema.faults(nfe):
        raise InvalidInput(f"The invoice breaks the NF-e 4.00 schema. {' '.join(faults)}")
    info = nfe[0]
    if markup.text(info, "ide/mod") != "55":
        raise InvalidInput(f"{_place(info, 'ide/mod')} Only model 55 is issued here, not NFC-e.")
    issuer_path = "emit/CPF" if markup.text(info, "emit/CPF") else "emit/CNPJ"
    key = _checked_key(info, issuer_path)
    environment = ENVIRONMENTS[markup.text(info, "ide/tpAmb")]
    issuer = markup.text(info, issuer_path)
    if reason := settings.why_off(environment, issuer):
        raise InvalidInput(f"{_place(info, 'ide/tpAmb')} {reason}")
    return Invoice(key, environment, issuer, xml)


def _parsed(document: bytes) -> Element:
    try:
        root = markup.parse(document)
    except etree.XMLSyntaxError as error:
        fault = error.msg.replace("\n", "")
        raise InvalidInput(f"The document is not well-formed XML: {fault:.300}") from None
    header = root.getroottree().docinfo
    if header.doctype:
        raise InvalidInput("The document has a DOCTYPE. An NF-e cannot have a DTD or entities.")
    if header.encoding.upper() not in ("UTF-8", "UTF8") and (real := _other_encoding(document, root)):
        raise InvalidInput(
            f'The document declares {header.encoding}, but its bytes are {real}. Declare encoding="{real}".'
        )
    if sum(1 for _ in etree.iterwalk(root, events=["start-ns"])) > MAX_DECLARATIONS:
        raise InvalidInput(f"The document has over {MAX_DECLARATIONS} xmlns attributes. An NF-e needs one.")
    return root


def _other_encoding(document: bytes, root: Element) -> str | None:
    """Any bytes pass for Latin-1, so a stale declaration would put "Ã§" for "ç" in an authorized invoice."""
    if not document.isascii() and document.decode(errors="ignore").encode() == document:
        return "UTF-8"
    # Windows has dashes and quotation marks where Latin-1 has control characters, which the schema allows.
    return "windows-1252" if re.search("[\x80-\x9f]", "".join(root.itertext())) else None


def _unwrapped(root: Element) -> Element:
    if root.tag == f"{{{NFE}}}NFe":
        return root
    name = markup.local_name(root)
    if name not in ("NFe", "enviNFe", "nfeProc"):
        raise InvalidInput(f"Line {root.sourceline}: Element '{name:.60}' is not NFe, enviNFe or nfeProc.")
    invoices = list(root.iter("{*}NFe"))
    if len(invoices) != 1:
        raise InvalidInput(f"Element '{name}' holds {len(invoices)} invoices. Submit one at a time.")
    if invoices[0].tag != f"{{{NFE}}}NFe":
        raise InvalidInput(f"Line {invoices[0].sourceline}: Element 'NFe' needs xmlns=\"{NFE}\".")
    return invoices[0]


def _bare(written: Element) -> Element:
    """The invoice without an earlier signature, or the namespaces and indentation that SEFAZ refuses."""
    nfe = etree.Element(written.tag, nsmap={None: NFE})
    nfe.extend([child for child in written if child.tag != f"{{{DSIG}}}Signature"])
    if not len(nfe):
        raise InvalidInput(f"Line {written.sourceline}: Element 'NFe' has no infNFe.")
    # The schema ignores these hints, and spaces around the Id. SEFAZ does not.
    etree.strip_attributes(nfe, f"{{{_XSI}}}*")
    if name := nfe[0].get("Id"):
        nfe[0].set("Id", name.strip())
    etree.cleanup_namespaces(nfe)
    for element in nfe.iter():
        if element.text and element.text.isspace():
            element.text = None
        if element.tail and element.tail.isspace():
            element.tail = None
    return nfe


def _checked_key(info: Element, issuer_path: str) -> str:
    key = info.attrib["Id"].removeprefix("NFe")
    faults = []
    for path, in_key in access_key.split(key).items():
        source = issuer_path if path == "emit/CNPJ" else path
        if access_key.part(path, markup.text(info, source)) != in_key:
            faults.append(f"{_place(info, source)} The Id has {in_key} in its place.")
    if faults:
        raise InvalidInput(f"The Id of infNFe disagrees with the invoice's fields. {' '.join(faults)}")
    if key[-1] != (digit := access_key.check_digit(key)):
        raise InvalidInput(f"{_place(info, 'ide/cDV')} The check digit of this access key is {digit}.")
    return key


def _place(info: Element, path: str) -> str:
    element = markup.find(info, path)
    assert element is not None, "the schema requires it"
    return f"Line {element.sourceline}: Element '{path}' is {element.text}."
