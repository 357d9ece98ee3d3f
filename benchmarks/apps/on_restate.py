import restate

from benchmarks.apps.work import Document, work

async3 = restate.Service("async3")


@async3.handler()
async def run(ctx: restate.Context, document: dict) -> Document:
    for step in range(1, 4):
        result = await ctx.run_typed(f"step{step}", work, document=document, step=step)
    return result


app = restate.app(services=[async3])
