"""The official XSDs: those that nfelib ships, or newer ones from the operator's folder."""

import re
import threading
from copy import copy
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lxml import etree

from retoma_fiscal.markup import DSIG, Element
from retoma_fiscal.settings import PREFIX

SHOWN_FAULTS = 5
_TEXT_RULE = (
    "here: use only Latin-1 characters (no curly quotes or long dashes), one line, no space at an end."
)


@dataclass(frozen=True)
class Layout:
    in_nfelib: str
    # The name of its main file in an official package.
    pattern: str


NFE = Layout("nfe/schemas/v4_0/nfe_v4.00.xsd", "nfe_v4.*.xsd")
DPS = Layout("nfse/schemas/v1_0/DPS_v1.01.xsd", "DPS_v1.*.xsd")

_C14N = "http://www.w3.org/TR/2001/REC-xml-c14n-20010315"
# The schema demands a signature, which a document does not have yet when it is checked.
_STAND_IN = etree.fromstring(
    f'<Signature xmlns="{DSIG}"><SignedInfo><CanonicalizationMethod Algorithm="{_C14N}"/>'
    f'<SignatureMethod Algorithm="{DSIG}rsa-sha1"/><Reference URI="#NFe"><Transforms>'
    f'<Transform Algorithm="{DSIG}enveloped-signature"/><Transform Algorithm="{_C14N}"/></Transforms>'
    f'<DigestMethod Algorithm="{DSIG}sha1"/><DigestValue/></Reference></SignedInfo><SignatureValue/>'
    "<KeyInfo><X509Data><X509Certificate/></X509Data></KeyInfo></Signature>"
)
# A schema has one error log, for all threads.
_in_use = threading.Lock()


def faults(unsigned: Element, layout: Layout, folder: Path | None) -> list[str]:
    """The first ways in which an unsigned document breaks its schema, each with its line and element."""
    with _in_use:
        schema, signature = _schema(layout, folder), copy(_STAND_IN)
        unsigned.append(signature)
        log = [] if schema.validate(unsigned) else list(schema.error_log)
    unsigned.remove(signature)
    return [f"Line {entry.line}: {_readable(entry.message)}" for entry in log[:SHOWN_FAULTS]]


def check_folder(folder: Path | None) -> None:
    """Raises `ValueError` for a folder that is of no use, so that a service does not start on it."""
    if folder is None:
        return
    supplied = [layout for layout in (NFE, DPS) if _supplied(layout, folder)]
    if not supplied:
        raise ValueError(f"{PREFIX}SCHEMAS: {folder} holds no {NFE.pattern} and no {DPS.pattern}.")
    for layout in supplied:
        try:
            _schema(layout, folder)
        except etree.LxmlError as error:
            raise ValueError(
                f"{PREFIX}SCHEMAS: {_supplied(layout, folder)} cannot be used: {error}"
            ) from None


def _readable(message: str) -> str:
    message = re.sub(r"\{http://www\.(portalfiscal|sped|w3)[^{}]{1,60}\}|\[facet '\w+'\] ", "", message)
    message = re.sub(r"by the pattern '\[!-ÿ\].*", _TEXT_RULE, message)
    # The message quotes the value, which can be of any length.
    return message if len(message) <= 400 else f"{message[:250]} ... {message[-150:]}"


def _supplied(layout: Layout, folder: Path) -> Path | None:
    """The highest version, at any depth, since an official package unzips into a folder of its own."""
    found = sorted(folder.rglob(layout.pattern), key=lambda path: path.name)
    if len(found) > 1 and found[-1].name == found[-2].name:
        raise ValueError(f"{PREFIX}SCHEMAS: there are two packages, {found[-2]} and {found[-1]}. Keep one.")
    return found[-1] if found else None


@cache
def _schema(layout: Layout, folder: Path | None) -> etree.XMLSchema:
    # Finding nfelib is quick, and importing it is not.
    nfelib = find_spec("nfelib")
    assert nfelib
    assert nfelib.origin
    path = (folder and _supplied(layout, folder)) or Path(nfelib.origin).parent / layout.in_nfelib
    parser = etree.XMLParser()
    parser.resolvers.add(_WithoutAnchors())
    return etree.XMLSchema(etree.parse(path, parser))


class _WithoutAnchors(etree.Resolver):
    """The official NFS-e package has a pattern in ^ and $. XSD reads them as letters, and so refuses all."""

    def resolve(self, url: str, *context: Any) -> Any:  # type: ignore[override]
        if not Path(url).is_file():
            return None
        text = re.sub(rb'(:pattern value=")\^([^"]*)\$"', rb'\1\2"', Path(url).read_bytes())
        return self.resolve_string(text, context[-1], base_url=url)
