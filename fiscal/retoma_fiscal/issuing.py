"""The `nfe` process type: sign, send, query, store."""

import threading
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from retoma import Context, InvalidInput, Park, Process, Reject, RetryLater
from retoma_fiscal import invoice, messages, verdicts
from retoma_fiscal.messages import Protocol, Signed
from retoma_fiscal.settings import Settings
from retoma_fiscal.verdicts import Meaning, Verdict

if TYPE_CHECKING:
    from retoma_fiscal.sefaz import Sefaz

# Time for a step's work apart from its calls, so that a call always times out before its step does.
MARGIN = 30


@dataclass(frozen=True)
class Sent:
    # None if the outcome is not known.
    protocol: Protocol | None
    note: str


def define(settings: Settings) -> Process:
    nfe = Process("nfe", parse=partial(invoice.read, settings=settings))
    starting = threading.Lock()

    @cache
    def first_use() -> "Sefaz":
        # Reception loads this process type too, and has no use for signing or HTTP.
        from retoma_fiscal.sefaz import Sefaz

        return Sefaz(settings)

    def sefaz() -> "Sefaz":
        # `cache` alone would let each of a burst of threads open the certificate for itself.
        with starting:
            return first_use()

    def authority(ctx: Context) -> str:
        signed = ctx.result(sign)
        # A state's two environments are different servers, and fail apart.
        return f"sefaz-{signed.authority}" + ("-homologation" if signed.environment == "homologation" else "")

    def settle(verdict: Verdict, queries: int) -> Protocol:
        if verdict.protocol:
            return verdict.protocol
        if verdict.meaning is Meaning.REJECTED:
            raise Reject(verdict.reason)
        if verdict.meaning is Meaning.NEEDS_PERSON:
            raise Park(verdict.reason)
        raise RetryLater(verdicts.wait(verdict.meaning, queries, settings), verdict.reason)

    @nfe.step()
    def sign(ctx: Context) -> Signed:
        try:
            return sefaz().sign(ctx.input)
        except InvalidInput as error:
            # Reception took it, so the two services differ in their settings or schema.
            raise Park(str(error)) from None

    @nfe.step(destination=authority, timeout=settings.timeout + MARGIN, cancellable=False)
    async def send(ctx: Context) -> Sent:
        verdict = await sefaz().send(ctx.result(sign))
        # An earlier attempt may have been authorized just before its worker died. SEFAZ can then reject
        # the copy by some other rule, such as its age, without noticing that it is a duplicate.
        in_doubt = verdict.meaning is Meaning.REJECTED and ctx.attempt > 1
        if verdict.meaning is Meaning.UNSETTLED or in_doubt:
            return Sent(None, verdict.reason)
        return Sent(settle(verdict, queries=0), verdict.reason)

    @nfe.step(destination=authority, timeout=2 * settings.timeout + MARGIN, cancellable=False)
    async def query(ctx: Context) -> Protocol:
        return ctx.result(send).protocol or settle(await sefaz().find_out(ctx.result(sign)), ctx.attempt)

    @nfe.step(cancellable=False)
    async def store(ctx: Context) -> dict[str, Any]:
        signed, protocol = ctx.result(sign), ctx.result(query)
        # The key does not hold the environment, so a test invoice can share it with a real one.
        is_real = signed.environment == "production"
        await ctx.publish(signed.key, messages.nfe_proc(signed, protocol), "application/xml", replace=is_real)
        return {
            "access_key": signed.key,
            "environment": signed.environment,
            "protocol": protocol.number,
            "authorized_at": protocol.received_at,
            "cstat": protocol.cstat,
            "reason": protocol.reason,
            "alerts": protocol.alerts,
        }

    return nfe
