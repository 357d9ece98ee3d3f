"""What is said to SEFAZ about an invoice, and what it says back.

Messages are joined as text: parsing a signed invoice into another tree can break its signature.
"""

from copy import deepcopy
from dataclasses import dataclass

from lxml import etree

from retoma_fiscal import access_key, markup
from retoma_fiscal.endpoints import Service
from retoma_fiscal.invoice import ENVIRONMENTS
from retoma_fiscal.markup import DECLARATION, NFE, Element
from retoma_fiscal.settings import Environment

_TP_AMB = {name: code for code, name in ENVIRONMENTS.items()}


@dataclass(frozen=True)
class Signed:
    """An invoice as it goes to SEFAZ, the first time and any other."""

    key: str
    environment: Environment
    issuer: str
    authority: str
    digest: str
    xml: str


@dataclass(frozen=True)
class Protocol:
    """A `protNFe`: what SEFAZ decided about one invoice. A field that it left out is empty."""

    key: str
    environment: Environment | None
    cstat: int
    reason: str
    number: str
    digest: str
    received_at: str
    alerts: list[str]
    xml: str


@dataclass(frozen=True)
class Reply:
    cstat: int
    reason: str
    protocols: list[Protocol]


class Unreadable(Exception):
    """What came back is not an answer of the service."""


def lot(signed: Signed) -> str:
    number = access_key.split(signed.key)["ide/nNF"]
    head = f"<idLote>{int(number)}</idLote><indSinc>1</indSinc>"
    return f'<enviNFe xmlns="{NFE}" versao="4.00">{head}{signed.xml}</enviNFe>'


def key_query(signed: Signed) -> str:
    fields = (
        f"<tpAmb>{_TP_AMB[signed.environment]}</tpAmb><xServ>CONSULTAR</xServ><chNFe>{signed.key}</chNFe>"
    )
    return f'<consSitNFe xmlns="{NFE}" versao="4.00">{fields}</consSitNFe>'


def nfe_proc(signed: Signed, protocol: Protocol) -> bytes:
    return f'{DECLARATION}<nfeProc xmlns="{NFE}" versao="4.00">{signed.xml}{protocol.xml}</nfeProc>'.encode()


def request(service: Service, payload: str) -> tuple[str, bytes]:
    """The content type and body of a SOAP 1.2 call."""
    namespace = f"{NFE}/wsdl/{service.name}"
    envelope = (
        f'{DECLARATION}<soap:Envelope xmlns:soap="http://www.w3.org/2003/05/soap-envelope"><soap:Body>'
        f'<nfeDadosMsg xmlns="{namespace}">{payload}</nfeDadosMsg></soap:Body></soap:Envelope>'
    )
    return f'application/soap+xml; charset=utf-8; action="{namespace}/{service.method}"', envelope.encode()


def read_reply(body: bytes, name: str) -> Reply:
    """Finds the payload by its name alone: states wrap it in different ways, and break its schema."""
    try:
        root = markup.parse(body)
    except etree.XMLSyntaxError:
        raise Unreadable("the reply is not XML") from None
    if root.getroottree().docinfo.doctype:
        raise Unreadable("the reply is not a SOAP message")
    if (fault := markup.find(root, "Body/Fault")) is not None:
        reason = markup.text(fault, "Reason/Text") or markup.text(fault, "faultstring")
        raise Unreadable(f"SOAP fault: {reason:.300}")
    payload = next(root.iter(f"{{*}}{name}"), None)
    if payload is None:
        raise Unreadable(f"the reply has no {name}")
    return Reply(*_status(payload), [_protocol(found) for found in payload.iterfind("{*}protNFe")])


def _status(element: Element) -> tuple[int, str]:
    code = markup.text(element, "cStat")
    if not (code.isdecimal() and len(code) <= 4):
        raise Unreadable(f"{markup.local_name(element)} has no cStat")
    return int(code), markup.text(element, "xMotivo")[:500]


def _protocol(element: Element) -> Protocol:
    # A copy declares only the namespaces that it uses, not those of the envelope.
    alone = deepcopy(element)
    etree.cleanup_namespaces(alone)
    info = markup.find(alone, "infProt")
    if info is None:
        raise Unreadable("protNFe has no infProt")
    cstat, reason = _status(info)
    alerts = zip(info.iterfind("{*}cMsg"), info.iterfind("{*}xMsg"), strict=False)
    return Protocol(
        key=markup.text(info, "chNFe"),
        environment=ENVIRONMENTS.get(markup.text(info, "tpAmb")),
        cstat=cstat,
        reason=reason,
        number=markup.text(info, "nProt"),
        digest=markup.text(info, "digVal"),
        received_at=markup.text(info, "dhRecbto"),
        alerts=[f"{code.text}: {message.text}" for code, message in alerts],
        xml=markup.serialize(alone),
    )
