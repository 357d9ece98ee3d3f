"""A process type whose input says what becomes of it."""

from retoma import Context, Park, Process, Reject, RetryLater

order = Process("order", labels=lambda given: given.get("labels", {}) if isinstance(given, dict) else {})


def told(ctx, name):
    return ctx.input.get(name) if isinstance(ctx.input, dict) else None


@order.step(destination="warehouse")
async def reserve(ctx: Context):
    if ctx.attempt <= (told(ctx, "failures") or 0):
        raise ConnectionError("The warehouse did not answer")
    if reason := told(ctx, "reject"):
        raise Reject(reason)
    if (reason := told(ctx, "park")) and ctx.attempt == 1:
        raise Park(reason)
    if (reason := told(ctx, "wait")) and ctx.attempt == 1:
        raise RetryLater(3600, reason)
    return {"shelf": "A-17"}


@order.step()
async def approve(ctx: Context):
    return ctx.signal("approval", timeout=None) if told(ctx, "approval") else None


@order.step(cancellable=False)
async def ship(ctx: Context):
    if reason := told(ctx, "park_late"):
        raise Park(reason)
    return {"approval": ctx.result(approve)}
