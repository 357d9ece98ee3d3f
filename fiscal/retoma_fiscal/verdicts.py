"""What a reply means for an invoice. Pure rules, over tables of cStat codes."""

from dataclasses import dataclass
from enum import Enum, auto

from retoma_fiscal.messages import Protocol, Reply, Signed
from retoma_fiscal.settings import Settings


class Meaning(Enum):
    AUTHORIZED = auto()
    REJECTED = auto()
    # SEFAZ may hold the invoice or not: only a query can tell.
    UNSETTLED = auto()
    NOT_RECEIVED = auto()
    HALTED = auto()
    BLOCKED = auto()
    NEEDS_PERSON = auto()


@dataclass(frozen=True)
class Verdict:
    meaning: Meaning
    reason: str
    # Only with AUTHORIZED.
    protocol: Protocol | None = None


Table = dict[int, tuple[Meaning, str]]


def _rows(meaning: Meaning, *codes: int, advice: str = "") -> Table:
    return dict.fromkeys(codes, (meaning, advice))


_ANY_SERVICE: Table = {
    **_rows(Meaning.AUTHORIZED, 100, 120, 150),
    **_rows(Meaning.REJECTED, 101, 151, 155, advice="The invoice was authorized, and has been cancelled."),
    **_rows(Meaning.REJECTED, 110, 205, advice="The invoice was denied, and its number is used up."),
    **_rows(Meaning.REJECTED, 301, 302, 303),
    **_rows(Meaning.UNSETTLED, 103, 104, 105, 106, 635, 999),
    **_rows(Meaning.HALTED, 108, 109, 286, 296),
    **_rows(Meaning.BLOCKED, 656),
    **_rows(Meaning.NEEDS_PERSON, 539, 561, 562, 613, advice="Its number is taken by another access key."),
    **_rows(Meaning.NEEDS_PERSON, *range(280, 286), advice="Replace the certificate, then retry."),
    **_rows(Meaning.NEEDS_PERSON, 203, 781, advice="Have the issuer enabled at SEFAZ, then retry."),
}
_SEND: Table = {
    **_ANY_SERVICE,
    **_rows(Meaning.UNSETTLED, 204, 217, 218),
    # A retry would send the same signature, so parking could lead nowhere.
    **_rows(Meaning.REJECTED, 213, *range(290, 296), advice="Replace the certificate, then submit again."),
}
_QUERY: Table = {**_ANY_SERVICE, **_rows(Meaning.NOT_RECEIVED, 124, 217)}

_REJECTION = Meaning.REJECTED, ""
_UNKNOWN = Meaning.NEEDS_PERSON, "This code does not say whether the invoice is authorized."


def of_send(signed: Signed, reply: Reply) -> Verdict:
    protocol = _own_protocol(signed, reply)
    status = protocol or reply
    meaning, advice = _SEND.get(status.cstat, _REJECTION if status.cstat >= 200 else _UNKNOWN)
    if meaning is Meaning.AUTHORIZED:
        # This is the answer to the very bytes that were sent, so it needs no digest.
        return _authorization(signed, protocol, needs_digest=False)
    return Verdict(meaning, _said(status, advice))


def of_query(signed: Signed, reply: Reply) -> Verdict:
    # The outer code rules: a cancelled invoice still shows its protocol of authorization.
    # Any other rejection is of the query, and says nothing about the invoice.
    meaning, advice = _QUERY.get(reply.cstat, _UNKNOWN)
    if meaning is Meaning.AUTHORIZED:
        return _authorization(signed, _own_protocol(signed, reply), needs_digest=True)
    return Verdict(meaning, _said(reply, advice))


def wait(meaning: Meaning, queries: int, settings: Settings) -> float:
    """Seconds to leave SEFAZ alone, when up to `queries` have been made for this key."""
    # The exponent is bounded only to keep the number finite.
    pace = min(settings.query_wait * 2.0 ** min(queries - 1, 64), settings.max_query_wait) if queries else 0
    ordered = {Meaning.HALTED: settings.halt_wait, Meaning.BLOCKED: settings.block_wait}
    return max(pace, ordered.get(meaning, 0))


def _authorization(signed: Signed, protocol: Protocol | None, *, needs_digest: bool) -> Verdict:
    if not protocol or not protocol.number:
        return Verdict(Meaning.UNSETTLED, "SEFAZ says authorized, but gave no protocol for this access key.")
    if _ANY_SERVICE.get(protocol.cstat, _UNKNOWN)[0] is not Meaning.AUTHORIZED:
        fault = f"the protocol has cStat {protocol.cstat}"
    elif protocol.environment != signed.environment:
        fault = f"not in {signed.environment}"
    elif protocol.digest and protocol.digest != signed.digest:
        fault = f"for other content: its digest is {protocol.digest}, and this invoice's is {signed.digest}"
    elif needs_digest and not protocol.digest:
        fault = "gave no digest to show that the content is the same"
    else:
        return Verdict(Meaning.AUTHORIZED, _said(protocol, ""), protocol)
    return Verdict(
        Meaning.NEEDS_PERSON, f"SEFAZ authorized {signed.key} with protocol {protocol.number}, but {fault}."
    )


def _own_protocol(signed: Signed, reply: Reply) -> Protocol | None:
    return next((protocol for protocol in reply.protocols if protocol.key == signed.key), None)


def _said(status: Reply | Protocol, advice: str) -> str:
    return f"SEFAZ answered {status.cstat}: {status.reason.rstrip('.')}. {advice}".strip()
