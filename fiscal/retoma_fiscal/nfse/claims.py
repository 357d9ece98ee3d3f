"""What all processes know of one DPS, so that one at a time deals with Sefin about it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from typing import Any

from retoma import Context, RetryLater


@dataclass
class Claim:
    # The access key, once the NFS-e is published.
    key: str | None = None
    # When a POST began whose outcome is not known, in seconds since the epoch.
    sent_at: float | None = None


@asynccontextmanager
async def turn(ctx: Context, name: str, seconds: float, wait: float) -> AsyncIterator[Claim]:
    """Holds the DPS for at most `seconds`, and then stores what the block made of the claim."""
    now = ctx.now().timestamp()
    holder = [ctx.process_id, ctx.attempt]

    def take(stored: dict[str, Any] | None) -> dict[str, Any]:
        stored = stored or {"claim": {}}
        if other := stored.get("holder"):
            if other[0] != ctx.process_id and now < stored["until"]:
                raise RetryLater(wait, f"Process {other[0]} is sending the same DPS.")
            # That turn never ended, so its worker may have died in the middle of a POST.
            stored["claim"]["sent_at"] = stored["since"]
        return {"claim": stored["claim"], "holder": holder, "since": now, "until": now + seconds}

    def give_back(stored: dict[str, Any]) -> dict[str, Any]:
        return {"claim": asdict(claim)} if stored.get("holder") == holder else stored

    claim = Claim(**(await ctx.shared.update(name, take))["claim"])
    try:
        yield claim
    finally:
        await ctx.shared.update(name, give_back)
