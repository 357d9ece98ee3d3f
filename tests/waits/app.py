"""Process types that wait for what their input names."""

from retoma import Context, EnrolmentFailed, Process, SignalTimeout

approval = Process("approval")


@approval.step()
def gather(ctx: Context) -> list:
    try:
        return [ctx.signal(name, timeout=ctx.input.get("timeout")) for name in ctx.input["first"]]
    except SignalTimeout:
        if ctx.input.get("catch"):
            return ["late"]
        raise


@approval.step()
async def finish(ctx: Context) -> list:
    return ctx.result(gather) + [ctx.signal(name) for name in ctx.input.get("then", [])]


doors = Process("doors")


@doors.step()
async def wait(ctx: Context) -> list | dict:
    try:
        return await ctx.enrolment(ctx.input["person"], timeout=ctx.input.get("timeout"))
    except EnrolmentFailed as failure:
        if ctx.input.get("catch"):
            return {failure.reason: failure.devices}
        raise
