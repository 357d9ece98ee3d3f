"""Who may send what under an invoice's number. Pure rules over one shared value for each identity.

A claim belongs to no process. Any process with the same content carries on from what it says, so a
process that dies, is cancelled or is closed leaves nothing locked, and nothing forgotten.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from retoma_fiscal import access_key
from retoma_fiscal.messages import Signed
from retoma_fiscal.records import Records
from retoma_fiscal.replies import Protocol
from retoma_fiscal.settings import Environment, Settings
from retoma_fiscal.verdicts import NOT_CARRIED_OUT, Meaning, Verdict


@dataclass(frozen=True)
class Claim:
    # What was sent last. It keeps its bytes for as long as a send is open.
    signed: Signed
    # The invoice as it was submitted, which differs after a move to SVC.
    origin: Signed
    # The process that sent last.
    sender: str
    # The times of the sends that SEFAZ may yet turn out to have authorized.
    sends: tuple[float, ...] = ()
    # That of the last send, if it was queued.
    receipt: str = ""
    # A later send of the same bytes was rejected, so the open ones very probably were too.
    refused: bool = False
    # That authority holds, or may yet hold, an invoice with this number. No other may be sent one.
    pinned: bool = False
    # Set once the nfeProc is stored.
    protocol: Protocol | None = None
    # Why the number cannot be used again.
    used_up: str = ""

    def is_of(self, draft: Signed) -> bool:
        return draft.digest in (self.origin.digest, self.signed.digest)


CLAIMS = Records(Claim)


class Move(Enum):
    SEND = auto()
    ASK = auto()


def series_name(environment: Environment, issuer: str, series: int) -> str:
    return f"nfe/{environment}/{issuer:0>14}/55/{series}"


def name(environment: Environment, key: str) -> str:
    """An invoice's identity: its environment, issuer, model, series and number."""
    parts = access_key.split(key)
    return f"{series_name(environment, parts['emit/CNPJ'], int(parts['ide/serie']))}/{int(parts['ide/nNF'])}"


def decide(
    claim: Claim | None, draft: Signed, process: str, now: float, settings: Settings
) -> Move | Verdict:
    """What a process that wants `draft` authorized is to do next."""
    if claim is None:
        return Move.SEND
    held, same_authority = claim.signed, claim.signed.authority == draft.authority
    if claim.used_up:
        return Verdict(Meaning.USED_UP, claim.used_up)
    if claim.protocol and claim.is_of(draft):
        return Verdict(Meaning.DONE, "The invoice is authorized already.", claim.protocol)
    if claim.protocol:
        taker = f"access key {held.key}, with protocol {claim.protocol.number}"
        return Verdict(Meaning.TAKEN, f"Its number is authorized for other content: {taker}.")
    if claim.sends and claim.is_of(draft):
        if claim.sender != process and now < claim.sends[-1] + settings.timeout:
            return Verdict(Meaning.LATER, f"Process {claim.sender} is sending it.", wait=settings.turn_wait)
        return Move.ASK
    # One authority never authorizes a number twice, so a correction need not wait to go there.
    if claim.sends and not (claim.refused and same_authority):
        if now >= claim.sends[-1] + settings.settle_time:
            return Move.ASK
        rival = f"Process {claim.sender} sent other content under this number, as {held.key}"
        return Verdict(Meaning.LATER, f"{rival}, and its outcome is not known.", wait=settings.query_wait)
    if claim.pinned and not same_authority:
        return Verdict(Meaning.TAKEN, f"SEFAZ {held.authority} may hold an invoice with this number.")
    return Move.SEND


def may_move(claim: Claim | None) -> bool:
    """Whether no authority can be holding this number."""
    return claim is None or not (claim.sends or claim.pinned or claim.protocol or claim.used_up)


def begin(
    claim: Claim | None, draft: Signed, signed: Signed, process: str, now: float, settings: Settings
) -> Claim | None:
    """The claim with which `signed` may go out now, or None if it may not."""
    if decide(claim, draft, process, now, settings) is not Move.SEND:
        return None
    if signed.authority != draft.authority and not may_move(claim):
        return None
    return Claim(signed, replace(draft, xml=""), process, (now,), pinned=not may_move(claim))


def repeat(claim: Claim | None, signed: Signed, process: str, now: float) -> Claim | None:
    """As `begin`, for bytes that SEFAZ has just said it does not have."""
    if not claim or claim.signed != signed:
        return None
    return replace(claim, sends=(*claim.sends, now), sender=process, receipt="", refused=False)


def adopt(claim: Claim | None, signed: Signed, process: str, now: float) -> Claim:
    """Opens a send for a process that may have sent `signed` before there were claims."""
    if claim and (claim.sends or claim.protocol or claim.used_up or claim.sender == process):
        return claim
    pinned = bool(claim and claim.pinned)
    return Claim(signed, replace(signed, xml=""), process, (now,), pinned=pinned)


def after_send(claim: Claim, sent_at: float, verdict: Verdict) -> Claim:
    """The claim once the send made at `sent_at` has this answer."""
    if verdict.meaning is Meaning.QUEUED and claim.sends[-1:] == (sent_at,):
        return replace(claim, receipt=verdict.receipt or claim.receipt)
    rejected = verdict.meaning is Meaning.REJECTED
    if (rejected or verdict.meaning in NOT_CARRIED_OUT) and sent_at in claim.sends:
        sends = list(claim.sends)
        sends.remove(sent_at)
        return _with_sends(replace(claim, refused=claim.refused or rejected), tuple(sends))
    return _after_any(claim, verdict)


def after_query(claim: Claim, asked_at: float, verdict: Verdict, settings: Settings) -> Claim:
    # "Not found" proves nothing about a recent send, which may still be in a queue.
    if verdict.meaning is Meaning.ABSENT and all(at + settings.settle_time <= asked_at for at in claim.sends):
        # Nor is it proof about an old one, so home keeps the number. SVC closes, and must let it go.
        unanswered = bool(claim.sends) and not claim.signed.route.is_svc
        return _with_sends(replace(claim, pinned=claim.pinned or unanswered), ())
    return _after_any(claim, verdict)


def authorized(claim: Claim | None, signed: Signed, process: str, protocol: Protocol) -> Claim:
    if claim is None or claim.signed.digest != signed.digest:
        claim = Claim(signed, replace(signed, xml=""), process)
    return _with_sends(replace(claim, protocol=replace(protocol, xml="")), ())


def cancelled(claim: Claim, key: str, protocol: str) -> Claim:
    # Other software may have had the same number authorized at the other authority. Ours then stands.
    if claim.signed.key != key and (claim.protocol or claim.sends):
        return claim
    reason = f"The invoice was authorized, and has been cancelled with protocol {protocol}."
    return replace(claim, used_up=reason)


def _after_any(claim: Claim, verdict: Verdict) -> Claim:
    if verdict.meaning is Meaning.TAKEN:
        return _with_sends(replace(claim, pinned=True), ())
    if verdict.meaning is Meaning.USED_UP:
        return replace(claim, used_up=verdict.reason)
    return claim


def _with_sends(claim: Claim, sends: tuple[float, ...]) -> Claim:
    signed = claim.signed if sends else replace(claim.signed, xml="")
    return replace(claim, signed=signed, sends=sends, receipt="", refused=claim.refused and bool(sends))
