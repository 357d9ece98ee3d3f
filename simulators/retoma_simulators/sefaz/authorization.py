"""Authorizing invoices, and the queries by receipt, by key and of the service's status.

Here and in `events` and `voiding`, a service does its work or raises the `Rejection` of the whole message.
Its `refuse_` twin words a rejection, be it that one or one that was ordered.
"""

import time

from lxml import etree

from retoma_simulators.sefaz.calls import Call, text
from retoma_simulators.sefaz.checks import check_invoice, check_message, detach
from retoma_simulators.sefaz.keys import check_digit
from retoma_simulators.sefaz.ledger import CANCELLATION, Authorization, Lot
from retoma_simulators.sefaz.office import Office
from retoma_simulators.sefaz.replies import LOT_CODES, E, Element, Rejection, now, status

_SCHEMA = "nfe/schemas/v4_0/{}_v4.00.xsd"


def authorize(office: Office, call: Call) -> Element:
    check_message(call.payload, _SCHEMA.format("enviNFe"), 225)
    call.check_state(call.subjects[0][:2], 410)
    if call.at_svc and office.svc[call.state.name] == 114:
        raise Rejection(114)
    invoices = call.payload.findall("{*}NFe")
    is_synchronous = text(call.payload, "indSinc") == "1"
    if is_synchronous != (len(invoices) == 1):
        return _reply("retEnviNFe", call, 764 if is_synchronous else 452)
    if is_synchronous:
        return _reply("retEnviNFe", call, 104, _decide(office, call, invoices[0], ready=0))
    # The verdicts are reached at once, and kept from the caller until the lot is ready.
    ready = time.time() + office.rules.lot_seconds
    verdicts = etree.tostring(E.lote(*(_decide(office, call, nfe, ready) for nfe in invoices)))
    lot = Lot(call.authority, call.environment, call.caller, ready, verdicts)
    receipt = E.infRec(E.nRec(office.ledger.add_lot(call.state.code, lot)), E.tMed("1"))
    return _reply("retEnviNFe", call, 103, receipt)


def refuse_lot(call: Call, rejection: Rejection) -> Element:
    if rejection.cstat in LOT_CODES or len(call.subjects) > 1:
        return _reply("retEnviNFe", call, rejection.cstat)
    return _reply("retEnviNFe", call, 104, _protocol(call, call.subjects[0], rejection))


def _decide(office: Office, call: Call, written: Element, ready: float) -> Element:
    nfe, ledger = detach(written), office.ledger
    key = nfe[0].attrib["Id"].removeprefix("NFe")
    try:
        check_invoice(nfe, call, office.verifier)
        if held := ledger.holder_of_number(call.environment, key, call.at_svc):
            hint = f"[nProt:{held.protocol}][dhAut:{held.at}]"
            if not held.is_ready:
                raise Rejection(635)
            if held.key != key:
                raise Rejection(539, f"[chNFe:{held.key}]{hint}")
            raise Rejection(218 if _is_cancelled(office, held) else 204, hint)
        if not call.at_svc and ledger.voidings_within(call.environment, key[:2] + key[6:25], int(key[25:34])):
            raise Rejection(206)
    except Rejection as rejection:
        return _protocol(call, key, rejection)
    digest = text(nfe, "Signature/SignedInfo/Reference/DigestValue")
    granted = Authorization(call.environment, key, ledger.next_protocol(key[:2]), digest, now(), ready)
    ledger.authorize(granted)
    return _protocol(call, key, granted)


def query_receipt(office: Office, call: Call) -> Element:
    check_message(call.payload, _SCHEMA.format("consReciNFe"), 215)
    call.check_environment(text(call.payload, "tpAmb"))
    lot = office.ledger.lot(call.subjects[0])
    if not lot or (lot.authority, lot.environment) != (call.authority, call.environment):
        raise Rejection(106)
    if lot.caller != call.caller:
        raise Rejection(223)
    if time.time() < lot.ready:
        raise Rejection(105)
    reply = refuse_receipt(call, Rejection(104))
    reply.extend(list(etree.fromstring(lot.verdicts)))
    return reply


def refuse_receipt(call: Call, rejection: Rejection) -> Element:
    reply = _reply("retConsReciNFe", call, rejection.cstat)
    reply.insert(2, E.nRec(call.subjects[0]))
    return reply


def query_key(office: Office, call: Call) -> Element:
    check_message(call.payload, _SCHEMA.format("consSitNFe"), 215)
    key, ledger = call.subjects[0], office.ledger
    call.check_environment(text(call.payload, "tpAmb"))
    call.check_state(key[:2], 410)
    if key[-1] != check_digit(key[:-1]):
        raise Rejection(236)
    if held := ledger.authorization(call.environment, key, call.at_svc):
        events = [etree.fromstring(event.record) for event in ledger.events(call.environment, key)]
        cstat = 101 if _is_cancelled(office, held) else 100
        return _reply("retConsSitNFe", call, cstat, E.chNFe(key), _protocol(call, key, held), *events)
    other = ledger.holder_of_number(call.environment, key, call.at_svc)
    if not other or not other.is_ready:
        raise Rejection(217)
    if other.key[35:43] != key[35:43]:
        raise Rejection(562, f"[chNFe:{other.key}]")
    raise Rejection(561 if other.key[2:6] != key[2:6] else 613)


def refuse_key(call: Call, rejection: Rejection) -> Element:
    return _reply("retConsSitNFe", call, rejection.cstat, E.chNFe(call.subjects[0]), hint=rejection.hint)


def query_status(office: Office, call: Call) -> Element:
    check_message(call.payload, _SCHEMA.format("consStatServ"), 215)
    call.check_environment(text(call.payload, "tpAmb"))
    call.check_state(text(call.payload, "cUF"), 410)
    return _reply("retConsStatServ", call, office.svc[call.state.name] if call.at_svc else 107)


def refuse_status(call: Call, rejection: Rejection) -> Element:
    return _reply("retConsStatServ", call, rejection.cstat)


def _is_cancelled(office: Office, held: Authorization) -> bool:
    return any(event.type == CANCELLATION for event in office.ledger.events(held.environment, held.key))


def _reply(name: str, call: Call, cstat: int, *rest: Element, hint: str = "") -> Element:
    place = E.cUF(call.state.code), E.dhRecbto(now())
    return E(name, *call.head(), *status(cstat, hint), *place, *rest, versao="4.00")


def _protocol(call: Call, key: str, verdict: Authorization | Rejection) -> Element:
    if isinstance(verdict, Rejection):
        rest = [E.dhRecbto(now()), *status(verdict.cstat, verdict.hint)]
    else:
        rest = [E.dhRecbto(verdict.at), E.nProt(verdict.protocol), E.digVal(verdict.digest), *status(100)]
    return E.protNFe(E.infProt(*call.head(), E.chNFe(key), *rest), versao="4.00")
