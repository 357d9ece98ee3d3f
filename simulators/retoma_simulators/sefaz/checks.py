"""The rules that a message and an invoice must pass. Each raises the rejection that SEFAZ gives."""

from functools import cache
from importlib.resources import files
from string import ascii_uppercase

from lxml import etree

from retoma_simulators.sefaz import states
from retoma_simulators.sefaz.calls import Call, text
from retoma_simulators.sefaz.invoices import HOMOLOGATION_NAME
from retoma_simulators.sefaz.keys import check_digit
from retoma_simulators.sefaz.replies import NFE, Element, Rejection
from retoma_simulators.sefaz.signatures import DSIG, BadSignature, Fault, Verifier

_SIGNATURE_CODES = {
    Fault.UNREADABLE: 290,
    Fault.EXPIRED: 291,
    Fault.FOREIGN: 293,
    Fault.WRONG_VALUE: 297,
    Fault.WRONG_REFERENCE: 298,
    Fault.OTHER_HOLDER: 213,
}
_LETTERS_AS_DIGITS = bytes.maketrans(ascii_uppercase.encode(), (b"0123456789" * 3)[:26])


def detach(element: Element) -> Element:
    """A document of its own, without the envelope's namespaces, which would change the digest."""
    alone = etree.fromstring(etree.tostring(element, with_tail=False))
    etree.cleanup_namespaces(alone)
    return alone


@cache
def schema(path: str) -> etree.XMLSchema:
    return etree.XMLSchema(file=str(files("nfelib") / path))


def check_message(payload: Element, schema_path: str, schema_cstat: int) -> None:
    if payload.getroottree().docinfo.encoding.upper() != "UTF-8":
        raise Rejection(402)
    for element in payload.iter(etree.Element):
        if element.prefix:
            raise Rejection(404)
        if len(element) and (element.text or any(child.tail for child in element)):
            raise Rejection(588)
    declared = (found for _, found in etree.iterwalk(payload, events=("start-ns",)))
    if any(found and found[1] not in (NFE, DSIG) for found in declared):
        raise Rejection(587)
    if not schema(schema_path).validate(_with_numeric_cnpjs(payload)):
        raise Rejection(schema_cstat)


def _with_numeric_cnpjs(payload: Element) -> Element:
    """nfelib's schemas for events and voiding are older than the alphanumeric CNPJ."""
    cnpjs = {(key.text or "")[6:20] for key in payload.iterfind("{*}evento/{*}infEvento/{*}chNFe")}
    cnpjs |= {info.findtext("{*}CNPJ", "") for info in payload.iter("{*}infEvento", "{*}infInut")}
    document = etree.tostring(payload, with_tail=False)
    for cnpj in map(str.encode, cnpjs):
        if len(cnpj) == 14:
            document = document.replace(cnpj, cnpj[:12].translate(_LETTERS_AS_DIGITS) + cnpj[12:])
    return etree.fromstring(document)


def check_signature(document: Element, author: str, verifier: Verifier) -> None:
    try:
        verifier.verify(document, author)
    except BadSignature as error:
        raise Rejection(_SIGNATURE_CODES[error.fault]) from None


def check_invoice(nfe: Element, call: Call, verifier: Verifier) -> None:
    """`nfe` is detached, and valid against the schema."""
    info = nfe[0]
    ide = {etree.QName(field).localname: field.text or "" for field in info[0]}
    issuer = text(info, "emit/CNPJ") or text(info, "emit/CPF")
    check_signature(nfe, issuer, verifier)
    call.check_environment(ide["tpAmb"])
    call.check_state(ide["cUF"], 226)
    month = ide["dhEmi"][2:4] + ide["dhEmi"][5:7]
    number = f"{ide['mod']}{ide['serie']:0>3}{ide['nNF']:0>9}"
    body = f"{ide['cUF']}{month}{issuer:0>14}{number}{ide['tpEmis']}{ide['cNF']}"
    if info.get("Id") != f"NFe{body}{ide['cDV']}":
        raise Rejection(502)
    if ide["cDV"] != check_digit(body):
        raise Rejection(253)
    if states.SVCS.get(ide["tpEmis"]) != (call.authority if call.at_svc else None):
        raise Rejection(713 if call.at_svc else 570)
    if (ide["tpEmis"] == "1" and "xJust" in ide) or (call.at_svc and "xJust" not in ide):
        raise Rejection(557 if call.at_svc else 556)
    if ide["tpAmb"] == "2" and text(info, "dest/xNome") not in ("", HOMOLOGATION_NAME):
        raise Rejection(598)
