"""Cancellations and correction letters."""

from copy import deepcopy
from datetime import UTC, datetime

from lxml import etree

from retoma_simulators.sefaz.calls import Call, text
from retoma_simulators.sefaz.checks import check_message, check_signature, detach, schema
from retoma_simulators.sefaz.ledger import CANCELLATION, CORRECTION, Event
from retoma_simulators.sefaz.office import Office
from retoma_simulators.sefaz.replies import LOT_CODES, E, Element, Rejection, now, status

_DETAILS = {
    CANCELLATION: "nfe_evento_cancel/schemas/v1_0/e110111_v1.00.xsd",
    CORRECTION: "nfe_evento_cce/schemas/v1_0/e110110_v1.00.xsd",
}
_LAST_SEQUENCE = {CANCELLATION: 1, CORRECTION: 20}


def register(office: Office, call: Call) -> Element:
    check_message(call.payload, "nfe_evento_generico/schemas/v1_0/envEvento_v1.00.xsd", 215)
    events = map(detach, call.payload.iterfind("{*}evento"))
    return _reply(call, 128, *(_decide(office, call, event) for event in events))


def refuse_events(call: Call, rejection: Rejection) -> Element:
    if rejection.cstat in LOT_CODES:
        return _reply(call, rejection.cstat)
    events = call.payload.iterfind("{*}evento/{*}infEvento")
    return _reply(call, 128, *(_verdict(call, info, rejection.cstat) for info in events))


def _decide(office: Office, call: Call, event: Element) -> Element:
    info = event[0]
    key, kind, sequence = text(info, "chNFe"), text(info, "tpEvento"), int(text(info, "nSeqEvento"))
    try:
        _check_form(office, call, event)
        _check_invoice(office, call, info)
    except Rejection as rejection:
        return _verdict(call, info, rejection.cstat)
    protocol = office.ledger.next_protocol(key[:2])
    verdict = _verdict(call, info, 135, E.nProt(protocol))
    record = etree.tostring(E.procEventoNFe(event, deepcopy(verdict), versao="1.00"))
    said = text(info, "detEvento/xJust") or text(info, "detEvento/xCorrecao")
    office.ledger.add_event(call.environment, key, Event(kind, sequence, protocol, said, record))
    return verdict


def _check_form(office: Office, call: Call, event: Element) -> None:
    info = event[0]
    key, kind, sequence = text(info, "chNFe"), text(info, "tpEvento"), int(text(info, "nSeqEvento"))
    author = text(info, "CNPJ") or text(info, "CPF")
    if kind not in _DETAILS or (call.at_svc and kind != CANCELLATION):
        raise Rejection(491)
    if not schema(_DETAILS[kind]).validate(detach(info[-1])):
        raise Rejection(493)
    check_signature(event, author, office.verifier)
    call.check_environment(text(info, "tpAmb"))
    call.check_state(text(info, "cOrgao"), 250)
    if info.get("Id") != f"ID{kind}{key}{sequence:02}":
        raise Rejection(572)
    if author.zfill(14) != key[6:20]:
        raise Rejection(574)
    if sequence > _LAST_SEQUENCE[kind]:
        raise Rejection(594)


def _check_invoice(office: Office, call: Call, info: Element) -> None:
    key, kind, sequence = text(info, "chNFe"), text(info, "tpEvento"), int(text(info, "nSeqEvento"))
    earlier = office.ledger.events(call.environment, key)
    if any((event.type, event.sequence) == (kind, sequence) for event in earlier):
        raise Rejection(573)
    held = office.ledger.authorization(call.environment, key, call.at_svc)
    if not held:
        raise Rejection(494)
    if any(event.type == CANCELLATION for event in earlier):
        raise Rejection(580)
    if kind == CANCELLATION:
        if text(info, "detEvento/nProt") != held.protocol:
            raise Rejection(222)
        age = (datetime.now(UTC) - datetime.fromisoformat(held.at)).total_seconds()
        if office.rules.cancel_within is not None and age > office.rules.cancel_within:
            raise Rejection(501)


def _reply(call: Call, cstat: int, *verdicts: Element) -> Element:
    head = E.idLote(text(call.payload, "idLote") or "0"), *call.head(), E.cOrgao(call.state.code)
    return E.retEnvEvento(*head, *status(cstat), *verdicts, versao="1.00")


def _verdict(call: Call, info: Element, cstat: int, *protocol: Element) -> Element:
    echo = (E(name, text(info, name)) for name in ("chNFe", "tpEvento", "nSeqEvento"))
    fields = *call.head(), E.cOrgao(call.state.code), *status(cstat), *echo, E.dhRegEvento(now()), *protocol
    return E.retEvento(E.infEvento(*fields), versao="1.00")
