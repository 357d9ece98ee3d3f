"""Voiding a range of numbers."""

from retoma_simulators.sefaz.calls import Call, text
from retoma_simulators.sefaz.checks import check_message, check_signature, detach
from retoma_simulators.sefaz.ledger import Voiding
from retoma_simulators.sefaz.office import Office
from retoma_simulators.sefaz.replies import E, Element, Rejection, now, status

MAX_RANGE = 10_000
_FIELDS = "ano", "CNPJ", "mod", "serie", "nNFIni", "nNFFin"


def void(office: Office, call: Call) -> Element:
    check_message(call.payload, "nfe/schemas/v4_0/inutNFe_v4.00.xsd", 215)
    request, ledger = detach(call.payload), office.ledger
    info = request[0]
    state, year, cnpj, model, series = (text(info, name) for name in ("cUF", *_FIELDS[:4]))
    first, last = int(text(info, "nNFIni")), int(text(info, "nNFFin"))
    check_signature(request, cnpj, office.verifier)
    call.check_environment(text(info, "tpAmb"))
    call.check_state(state, 250)
    if info.get("Id") != f"ID{state}{year}{cnpj}{model}{series:0>3}{first:09}{last:09}":
        raise Rejection(502)
    if first > last:
        raise Rejection(224)
    if last - first >= MAX_RANGE:
        raise Rejection(201)
    book = f"{state}{cnpj}{model}{series:0>3}"
    if earlier := ledger.voidings_within(call.environment, book, first, last):
        if (earlier[0].first, earlier[0].last) == (first, last):
            return _reply(call, 563, E.dhRecbto(now()), E.nProt(earlier[0].protocol))
        raise Rejection(256)
    if ledger.has_authorized_within(call.environment, book, first, last):
        raise Rejection(241)
    protocol = ledger.next_protocol(state)
    ledger.void(Voiding(call.environment, book, first, last, protocol))
    echo = (E(name, text(info, name)) for name in _FIELDS)
    return _reply(call, 102, *echo, E.dhRecbto(now()), E.nProt(protocol))


def refuse_voiding(call: Call, rejection: Rejection) -> Element:
    return _reply(call, rejection.cstat, E.dhRecbto(now()))


def _reply(call: Call, cstat: int, *rest: Element) -> Element:
    return E.retInutNFe(E.infInut(*call.head(), *status(cstat), E.cUF(call.state.code), *rest), versao="4.00")
