"""The web services: SOAP 1.2 around the authority, and the failures that were ordered."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from email.message import EmailMessage
from functools import partial

from aiohttp import web
from lxml import etree
from lxml.builder import ElementMaker

from retoma_simulators.sefaz import failures
from retoma_simulators.sefaz.authority import Authority, key_of
from retoma_simulators.sefaz.checks import NFE, Element, text
from retoma_simulators.sefaz.ledger import Ledger

ENVELOPE = "http://www.w3.org/2003/05/soap-envelope"
MEDIA_TYPE = "application/soap+xml"
MAX_MESSAGE = 500 * 1024

SOAP = ElementMaker(namespace=ENVELOPE, nsmap={"soap": ENVELOPE})


@dataclass(frozen=True)
class Service:
    name: str
    wsdl: str
    method: str
    answer: Callable[[Element, int | None], Element]

    @property
    def namespace(self) -> str:
        return f"{NFE}/wsdl/{self.wsdl}"


class Fault(Exception):
    """The request is not a call of the service."""


def application(authority: Authority, ledger: Ledger, orders: list[failures.Failure]) -> web.Application:
    async def serve(service: Service, request: web.Request) -> web.Response:
        body = await request.read()
        try:
            payload = _payload(service, request.headers.get("Content-Type", ""), body)
        except Fault as fault:
            reason = SOAP.Text(str(fault), {"{http://www.w3.org/XML/1998/namespace}lang": "en"})
            return _response(SOAP.Fault(SOAP.Code(SOAP.Value("soap:Sender")), SOAP.Reason(reason)), 400)
        key = key_of(payload)
        failure = failures.take(orders, service.name, key)
        mode, forced = (failure.mode, failure.cstat) if failure else (None, None)
        record = partial(ledger.record_call, failure=mode, sha256=hashlib.sha256(body).hexdigest())
        if mode == "down":
            record(key, service.name, None)
            return web.Response(status=503, text="Service Unavailable")
        reply = service.answer(payload, 214 if len(body) > MAX_MESSAGE else forced)
        record(key, service.name, int(text(reply, "protNFe/infProt/cStat") or text(reply, "cStat")))
        if mode == "drop_reply" and request.transport:
            request.transport.abort()
        result = ElementMaker(namespace=service.namespace, nsmap={None: service.namespace})
        return _response(result.nfeResultMsg(reply), 200)

    app = web.Application()
    for service in (
        Service("authorization", "NFeAutorizacao4", "nfeAutorizacaoLote", authority.authorize),
        Service("query", "NFeConsultaProtocolo4", "nfeConsultaNF", authority.query),
    ):
        app.router.add_post(f"/{service.wsdl}", partial(serve, service))
    return app


def _payload(service: Service, content_type: str, body: bytes) -> Element:
    header = EmailMessage()
    header["Content-Type"] = content_type
    action = f"{service.namespace}/{service.method}"
    if header.get_content_type() != MEDIA_TYPE or header.get_param("action") != action:
        raise Fault(f'The content type must be {MEDIA_TYPE}, with action="{action}".')
    try:
        envelope = etree.fromstring(body, etree.XMLParser(resolve_entities=False, remove_comments=True))
    except etree.XMLSyntaxError:
        raise Fault("The request is not well-formed XML.") from None
    if envelope.getroottree().docinfo.doctype:
        raise Fault("A SOAP message cannot have a DTD.")
    payload = envelope.find(f"{{{ENVELOPE}}}Body/{{{service.namespace}}}nfeDadosMsg/*")
    if envelope.tag != f"{{{ENVELOPE}}}Envelope" or payload is None:
        raise Fault(f"Expected a SOAP 1.2 body that holds nfeDadosMsg in {service.namespace}.")
    if len(payload.findall("{*}NFe")) > 1:
        raise Fault("Lots of several invoices are not simulated.")
    return payload


def _response(content: Element, status: int) -> web.Response:
    body = etree.tostring(SOAP.Envelope(SOAP.Body(content)), encoding="utf-8", xml_declaration=True)
    return web.Response(body=body, status=status, content_type=MEDIA_TYPE, charset="utf-8")
