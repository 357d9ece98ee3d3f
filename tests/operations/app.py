from retoma import Process

numbered = Process("numbered", labels=lambda input: {"number": input["number"]})


@numbered.step()
async def echo(ctx):
    return ctx.input
