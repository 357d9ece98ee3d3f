"""The `nfe-lot` process type: 2 to 50 invoices in one message, each with an outcome of its own."""

from collections import Counter
from functools import partial
from typing import Any

from retoma import Context, Park, Process, Reject, RetryLater
from retoma_fiscal import invoice, storing
from retoma_fiscal.authorizing import Authorizer
from retoma_fiscal.drafts import Drafts
from retoma_fiscal.messages import Signed
from retoma_fiscal.outcomes import outcome, step_limits
from retoma_fiscal.sefaz import Sefaz
from retoma_fiscal.verdicts import IN_DOUBT, Meaning, Verdict

# By the key that was submitted. Each has a `state`: authorized, rejected or parked.
Entries = dict[str, dict[str, Any]]


def define(sefaz: Sefaz) -> Process:
    settings, limits = sefaz.settings, step_limits(sefaz.settings)
    lot = Process(
        "nfe-lot",
        parse=partial(invoice.read_lot, settings=settings),
        labels=lambda each: {"issuer": each[0].issuer},
    )
    drafts = Drafts(sefaz)

    def authority(ctx: Context) -> str:
        return ctx.result(sign)[0].route.destination

    async def advance(ctx: Context, *, ask: bool) -> list[Verdict]:
        """Works on the invoices that have no entry yet. Gives the verdicts of those that still have none."""
        entries: Entries = await ctx.shared.get(_progress(ctx)) or {}
        unsettled, found, waiting = [draft for draft in ctx.result(sign) if draft.key not in entries], {}, []
        verdicts = await Authorizer(ctx, sefaz, drafts).advance(unsettled, ask=ask)
        for draft, verdict in zip(unsettled, verdicts, strict=True):
            if verdict.meaning is Meaning.DONE and verdict.protocol:
                found[draft.key] = {"state": "authorized"} | await storing.result(
                    ctx, draft, verdict.protocol
                )
            elif isinstance(ending := outcome(verdict, ctx, settings), Reject | Park):
                state = "rejected" if isinstance(ending, Reject) else "parked"
                found[draft.key] = {"state": state, "access_key": draft.key, "reason": str(ending)}
            else:
                waiting.append(verdict)
        await ctx.shared.update(_progress(ctx), lambda earlier: (earlier or {}) | found)
        return waiting

    def soonest(waiting: list[Verdict], ctx: Context) -> Exception:
        outcomes = [outcome(verdict, ctx, settings) for verdict in waiting]
        return min(outcomes, key=lambda each: each.after if isinstance(each, RetryLater) else -1)

    @lot.step(**limits)
    async def sign(ctx: Context) -> list[Signed]:
        made = await drafts.make(ctx)
        await Authorizer(ctx, sefaz, drafts).preview(made)
        for draft in made:
            for name, value in storing.labels(draft.key, draft.issuer).items():
                if name != "issuer":
                    await ctx.label(name, value)
        return made

    @lot.step(destination=authority, cancellable=False, **limits)
    async def send(ctx: Context) -> None:
        waiting = await advance(ctx, ask=False)
        if waiting and not any(verdict.meaning in IN_DOUBT for verdict in waiting):
            raise soonest(waiting, ctx)

    @lot.step(destination=authority, cancellable=False, **limits)
    async def query(ctx: Context) -> None:
        if waiting := await advance(ctx, ask=True):
            raise soonest(waiting, ctx)
        entries: Entries = await ctx.shared.get(_progress(ctx))
        if parked := [entry for entry in entries.values() if entry["state"] == "parked"]:
            # A retry takes these up again.
            others = {key: entry for key, entry in entries.items() if entry["state"] != "parked"}
            await ctx.shared.update(_progress(ctx), lambda _: others)
            rejected = [entry for entry in others.values() if entry["state"] == "rejected"]
            raise Park(_summary(list(entries.values()), parked + rejected))

    @lot.step(cancellable=False)
    async def store(ctx: Context) -> dict[str, Any]:
        entries: Entries = await ctx.shared.get(_progress(ctx))
        invoices = [entries[draft.key] for draft in ctx.result(sign)]
        counts = Counter(entry["state"] for entry in invoices)
        if not counts["authorized"]:
            raise Reject(_summary(invoices, invoices))
        return {"authorized": counts["authorized"], "rejected": counts["rejected"], "invoices": invoices}

    return lot


def _progress(ctx: Context) -> str:
    return f"nfe-lot/{ctx.process_id}"


def _summary(entries: list[dict[str, Any]], shown: list[dict[str, Any]]) -> str:
    counts = ", ".join(
        f"{count} {state}" for state, count in Counter(each["state"] for each in entries).items()
    )
    return " ".join(
        [
            f"Of {len(entries)} invoices: {counts}.",
            *(f"{each['access_key']}: {each['reason']}" for each in shown),
        ]
    )
