"""The official XSD, as nfelib ships it."""

import re
import threading
from functools import cache
from importlib.resources import files

from lxml import etree

from retoma_fiscal.markup import DSIG, Element

SHOWN_FAULTS = 5
_C14N = "http://www.w3.org/TR/2001/REC-xml-c14n-20010315"
# The schema demands a signature, which an invoice does not have yet when it is checked.
_STAND_IN = (
    f'<Signature xmlns="{DSIG}"><SignedInfo><CanonicalizationMethod Algorithm="{_C14N}"/>'
    f'<SignatureMethod Algorithm="{DSIG}rsa-sha1"/><Reference URI="#NFe"><Transforms>'
    f'<Transform Algorithm="{DSIG}enveloped-signature"/><Transform Algorithm="{_C14N}"/></Transforms>'
    f'<DigestMethod Algorithm="{DSIG}sha1"/><DigestValue/></Reference></SignedInfo><SignatureValue/>'
    "<KeyInfo><X509Data><X509Certificate/></X509Data></KeyInfo></Signature>"
)
# A schema has one error log, for all threads.
_in_use = threading.Lock()


def faults(unsigned: Element) -> list[str]:
    """The first ways in which an unsigned `NFe` breaks the schema, each with its line and element."""
    signature = etree.fromstring(_STAND_IN)
    unsigned.append(signature)
    with _in_use:
        schema = _schema()
        schema.validate(unsigned)
        log = list(schema.error_log)
    unsigned.remove(signature)
    return [f"Line {entry.line}: {_readable(entry.message)}" for entry in log[:SHOWN_FAULTS]]


def _readable(message: str) -> str:
    message = re.sub(r"\{http://www\.(portalfiscal|w3)[^{}]{1,60}\}|\[facet '\w+'\] ", "", message)
    # The message quotes the value, which can be of any length.
    return message if len(message) <= 400 else f"{message[:250]} ... {message[-150:]}"


@cache
def _schema() -> etree.XMLSchema:
    return etree.XMLSchema(file=str(files("nfelib") / "nfe/schemas/v4_0/nfe_v4.00.xsd"))
