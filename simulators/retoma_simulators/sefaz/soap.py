"""The web services: SOAP 1.2 around the authorities, with the blocks and the failures that were ordered."""

import hashlib
from collections.abc import Callable
from email.message import EmailMessage
from functools import lru_cache, partial
from typing import NamedTuple

from aiohttp import web
from lxml import etree
from lxml.builder import ElementMaker

from retoma_simulators.sefaz import authorization, calls, events, failures, states, voiding
from retoma_simulators.sefaz.calls import Call, text
from retoma_simulators.sefaz.control import Failure
from retoma_simulators.sefaz.hosting import caller_of
from retoma_simulators.sefaz.office import Office
from retoma_simulators.sefaz.replies import NFE, Element, Rejection

ENVELOPE = "http://www.w3.org/2003/05/soap-envelope"
MEDIA_TYPE = "application/soap+xml"
MAX_MESSAGE = 500 * 1024

SOAP = ElementMaker(namespace=ENVELOPE, nsmap={"soap": ENVELOPE})


class Service(NamedTuple):
    name: str
    wsdl: str
    method: str
    root: str
    work: Callable[[Office, Call], Element]
    refuse: Callable[[Call, Rejection], Element]

    @property
    def namespace(self) -> str:
        return f"{NFE}/wsdl/{self.wsdl}"


SERVICES = [
    Service(
        "authorization",
        "NFeAutorizacao4",
        "nfeAutorizacaoLote",
        "enviNFe",
        authorization.authorize,
        authorization.refuse_lot,
    ),
    Service(
        "receipt",
        "NFeRetAutorizacao4",
        "nfeRetAutorizacaoLote",
        "consReciNFe",
        authorization.query_receipt,
        authorization.refuse_receipt,
    ),
    Service(
        "query",
        "NFeConsultaProtocolo4",
        "nfeConsultaNF",
        "consSitNFe",
        authorization.query_key,
        authorization.refuse_key,
    ),
    Service(
        "status",
        "NFeStatusServico4",
        "nfeStatusServicoNF",
        "consStatServ",
        authorization.query_status,
        authorization.refuse_status,
    ),
    Service(
        "event", "NFeRecepcaoEvento4", "nfeRecepcaoEvento", "envEvento", events.register, events.refuse_events
    ),
    Service(
        "voiding", "NFeInutilizacao4", "nfeInutilizacaoNF", "inutNFe", voiding.void, voiding.refuse_voiding
    ),
]


class Fault(Exception):
    """The request is not a call of the service."""


def application(office: Office, orders: failures.Orders[Failure]) -> web.Application:
    async def serve(service: Service, request: web.Request) -> web.Response:
        # Asked first: a caller that hangs up takes its certificate along.
        caller = caller_of(request)
        body = await request.read()
        try:
            call = _call(service, request, caller, body)
        except Fault as fault:
            reason = SOAP.Text(str(fault), {"{http://www.w3.org/XML/1998/namespace}lang": "en"})
            return _response(SOAP.Fault(SOAP.Code(SOAP.Value("soap:Sender")), SOAP.Reason(reason)), 400)
        failure = orders.take(
            service=[service.name], authority=[call.authority], issuer=[caller], key=call.subjects
        )
        mode, forced = (failure.mode, failure.cstat) if failure else (None, None)
        reply = None
        if mode not in ("down", "drop_request"):
            reply = _answer(office, service, call, 214 if len(body) > MAX_MESSAGE else forced)
        outcomes = {} if reply is None else _outcomes(call, reply)
        office.ledger.record_call(call, outcomes, mode, hashlib.sha256(body).hexdigest())
        office.ledger.commit()
        if reply is None or mode == "drop_reply":
            return failures.silence(request, str(mode))
        result = ElementMaker(namespace=service.namespace, nsmap={None: service.namespace})
        return _response(result.nfeResultMsg(reply), 200)

    app = web.Application()
    for service in SERVICES:
        # SVC voids no numbers.
        offering = [name for name in states.AUTHORITIES if service.name != "voiding" or "SVC" not in name]
        place = f"/{{authority:{'|'.join(offering)}}}/{{environment:{'|'.join(calls.TP_AMB)}}}"
        for prefix in place, "":
            app.router.add_post(f"{prefix}/{service.wsdl}", partial(serve, service))
    return app


def _answer(office: Office, service: Service, call: Call, forced: int | None) -> Element:
    if office.misuse.is_blocked(call, office.rules):
        return service.refuse(call, Rejection(656))
    try:
        if forced or not call.caller:
            raise Rejection(forced or 282)
        if etree.QName(call.payload).localname != service.root:
            raise Rejection(215)
        reply = service.work(office, call)
    except Rejection as rejection:
        reply = service.refuse(call, rejection)
    if office.misuse.earns_block(call, _outcomes(call, reply), office.rules):
        office.ledger.record_block(call)
        return service.refuse(call, Rejection(656))
    return reply


def _outcomes(call: Call, reply: Element) -> dict[str, int]:
    """The cStat for each subject: its own verdict if the reply has one, or else the message's."""
    overall = int(reply.findtext(".//{*}cStat", ""))
    parts = reply.iter("{*}infProt", "{*}infEvento") if overall in (104, 128) else []
    own = {text(part, "chNFe"): int(text(part, "cStat")) for part in parts}
    return {subject: own.get(subject, overall) for subject in call.subjects}


def _call(service: Service, request: web.Request, caller: str, body: bytes) -> Call:
    payload = _payload(service, request.headers.get("Content-Type", ""), body)
    subjects = calls.subjects_of(payload)
    state = calls.state_of(payload, subjects[0])
    # An address that names no authority leads to the one that the message is for.
    by_key = states.SVCS.get(subjects[0][34:35]) if len(subjects[0]) == 44 else None
    authority = request.match_info.get("authority") or by_key or state.home
    environment = request.match_info.get("environment") or calls.environment_of(payload)
    return Call(service.name, authority, environment, caller, state, subjects, payload)


@lru_cache(maxsize=64)
def _action(content_type: str) -> object:
    header = EmailMessage()
    header["Content-Type"] = content_type
    return header.get_param("action") if header.get_content_type() == MEDIA_TYPE else None


def _payload(service: Service, content_type: str, body: bytes) -> Element:
    if _action(content_type) != (action := f"{service.namespace}/{service.method}"):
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
    return payload


def _response(content: Element, status: int) -> web.Response:
    body = etree.tostring(SOAP.Envelope(SOAP.Body(content)), encoding="utf-8", xml_declaration=True)
    return web.Response(body=body, status=status, content_type=MEDIA_TYPE, charset="utf-8")
