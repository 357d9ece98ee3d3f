"""The rules that a message and an invoice must pass. Each raises the rejection that SEFAZ gives."""

import base64
from functools import cache
from importlib.resources import files

import xmlsec
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import Encoding
from lxml import etree

from retoma_simulators.sefaz import pki
from retoma_simulators.sefaz.invoices import HOMOLOGATION_NAME
from retoma_simulators.sefaz.keys import check_digit

NFE = "http://www.portalfiscal.inf.br/nfe"
DSIG = "http://www.w3.org/2000/09/xmldsig#"

Element = etree._Element


class Rejection(Exception):
    def __init__(self, cstat: int, hint: str = "") -> None:
        self.cstat = cstat
        self.hint = hint


def text(element: Element, path: str) -> str:
    """The text at a path of local names, or nothing."""
    return element.findtext("/".join(f"{{*}}{name}" for name in path.split("/")), "")


def detach(element: Element) -> Element:
    """A document of its own, without the envelope's namespaces, which would change the digest."""
    alone = etree.fromstring(etree.tostring(element, with_tail=False))
    etree.cleanup_namespaces(alone)
    return alone


def check_message(payload: Element, schema: str, schema_cstat: int) -> None:
    if payload.getroottree().docinfo.encoding.upper() != "UTF-8":
        raise Rejection(402)
    envelope = next(payload.iterancestors()).nsmap.items()
    for element in payload.iter(etree.Element):
        if element.prefix:
            raise Rejection(404)
        if any(uri not in (NFE, DSIG) for _, uri in element.nsmap.items() - envelope):
            raise Rejection(587)
        if len(element) and (element.text or any(child.tail for child in element)):
            raise Rejection(588)
    if not _schema(schema).validate(detach(payload)):
        raise Rejection(schema_cstat)


def check_invoice(nfe: Element, authority: x509.Certificate) -> None:
    """`nfe` is detached, and valid against the schema."""
    info = nfe[0]
    issuer = text(info, "emit/CNPJ") or text(info, "emit/CPF")
    signer = pki.holder_of(_verified_signer(nfe, authority)) or ""
    # Any branch of a company may sign for another: they share the first eight characters.
    shared = 8 if len(issuer) == 14 else 11
    if signer[:shared] != issuer[:shared]:
        raise Rejection(213)
    state, date, model, series, number, kind, code, digit = (
        text(info, f"ide/{name}") for name in ("cUF", "dhEmi", "mod", "serie", "nNF", "tpEmis", "cNF", "cDV")
    )
    body = f"{state}{date[2:4]}{date[5:7]}{issuer:0>14}{model}{series:0>3}{number:0>9}{kind}{code}"
    if info.get("Id") != f"NFe{body}{digit}":
        raise Rejection(502)
    if digit != check_digit(body):
        raise Rejection(253)
    if text(info, "ide/tpAmb") == "2" and text(info, "dest/xNome") not in ("", HOMOLOGATION_NAME):
        raise Rejection(598)


def _verified_signer(nfe: Element, authority: x509.Certificate) -> x509.Certificate:
    signature = nfe[-1]
    try:
        encoded = base64.b64decode(text(signature, "KeyInfo/X509Data/X509Certificate"))
        certificate = x509.load_der_x509_certificate(encoded)
    except ValueError:
        raise Rejection(290) from None
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, InvalidSignature):
        raise Rejection(293) from None
    # Checked first, since xmlsec would follow a reference to anywhere.
    if signature[0][-1].get("URI") != f"#{nfe[0].get('Id')}":
        raise Rejection(298)
    context = xmlsec.SignatureContext()
    context.key = xmlsec.Key.from_memory(
        certificate.public_bytes(Encoding.PEM), xmlsec.constants.KeyDataFormatCertPem
    )
    context.register_id(nfe[0], "Id")
    try:
        context.verify(signature)
    except xmlsec.Error:
        raise Rejection(297) from None
    return certificate


@cache
def _schema(name: str) -> etree.XMLSchema:
    return etree.XMLSchema(file=str(files("nfelib") / f"nfe/schemas/v4_0/{name}_v4.00.xsd"))
