from retoma import Context, Process

greeting = Process("greeting")


@greeting.step()
async def greet(ctx: Context) -> str:
    return f"Hello, {ctx.input['name']}"
