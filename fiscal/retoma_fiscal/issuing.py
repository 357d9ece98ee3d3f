"""The `nfe` process type: sign, send, query, store."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from retoma import Context, Process
from retoma_fiscal import claims, invoice, storing
from retoma_fiscal.authorizing import Authorizer
from retoma_fiscal.claims import CLAIMS
from retoma_fiscal.drafts import Drafts
from retoma_fiscal.messages import Signed
from retoma_fiscal.outcomes import outcome, step_limits
from retoma_fiscal.replies import Protocol
from retoma_fiscal.sefaz import Sefaz
from retoma_fiscal.verdicts import IN_DOUBT, Meaning, Verdict


@dataclass(frozen=True)
class Sent:
    # None if the outcome is not known.
    protocol: Protocol | None
    note: str


def define(sefaz: Sefaz) -> Process:
    settings, limits = sefaz.settings, step_limits(sefaz.settings)
    nfe = Process(
        storing.NFE,
        parse=partial(invoice.read, settings=settings),
        labels=lambda read: storing.labels(read.key, read.issuer),
    )
    drafts = Drafts(sefaz)

    def authority(ctx: Context) -> str:
        return ctx.result(sign).route.destination

    async def advance(ctx: Context, *, ask: bool) -> Verdict:
        draft = ctx.result(sign)
        # A draft with its bytes was signed by a version that sent without a claim, and may have done so.
        if draft.xml and (ask or ctx.attempt > 1):
            adopt = partial(claims.adopt, signed=draft, process=ctx.process_id, now=ctx.now().timestamp())
            await CLAIMS.update(ctx, claims.name(draft.environment, draft.key), adopt)
        (verdict,) = await Authorizer(ctx, sefaz, drafts).advance([draft], ask=ask)
        return verdict

    def granted(verdict: Verdict, ctx: Context) -> Protocol:
        if verdict.meaning is Meaning.DONE and verdict.protocol:
            return verdict.protocol
        raise outcome(verdict, ctx, settings)

    @nfe.step(**limits)
    async def sign(ctx: Context) -> Signed:
        (draft,) = await drafts.make(ctx)
        # Whatever stands in the way already is met here, where the process can still be cancelled.
        for verdict in await Authorizer(ctx, sefaz, drafts).preview([draft]):
            granted(verdict, ctx)
        return draft

    @nfe.step(destination=authority, cancellable=False, **limits)
    async def send(ctx: Context) -> Sent:
        verdict = await advance(ctx, ask=False)
        return Sent(None if verdict.meaning in IN_DOUBT else granted(verdict, ctx), verdict.reason)

    @nfe.step(destination=authority, cancellable=False, **limits)
    async def query(ctx: Context) -> Protocol | None:
        """None if `send` brought the authorization."""
        return None if ctx.result(send).protocol else granted(await advance(ctx, ask=True), ctx)

    @nfe.step(cancellable=False)
    async def store(ctx: Context) -> dict[str, Any]:
        protocol = ctx.result(send).protocol or ctx.result(query)
        assert protocol
        return await storing.result(ctx, ctx.result(sign), protocol)

    return nfe
