"""One process that meets nearly everything that can happen to one."""

import os
import signal

from retoma import Context, Park, Process, RetryLater, SignalTimeout

journey = Process("journey", labels=lambda document: {"name": document["name"]})


@journey.step(destination=lambda ctx: ctx.input["name"], max_backoff=0.1)
async def stumble(ctx: Context) -> int:
    calls = await ctx.shared.update("calls", lambda calls: (calls or 0) + 1)
    if ctx.attempt == 1:
        raise ConnectionError("no answer")
    if ctx.attempt == 2:
        raise RetryLater(0.1, "not yet")
    if ctx.attempt == 3 and os.environ.get("JOURNEY_KILLS"):
        os.kill(os.getpid(), signal.SIGKILL)
    await ctx.label("calls", "several")
    await ctx.publish("receipt", b"%d calls" % calls, "text/plain")
    return calls


@journey.step(cancellable=False)
def ask(ctx: Context) -> dict:
    try:
        return ctx.signal("never", timeout=0.1)
    except SignalTimeout:
        return ctx.signal("answer")


@journey.step(timeout=5)
async def finish(ctx: Context) -> list:
    if ctx.attempt == 1:
        raise Park("ask a person")
    return [ctx.result(stumble), ctx.result(ask), await ctx.published("receipt")]
