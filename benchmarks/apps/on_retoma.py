import asyncio
from collections.abc import Awaitable, Callable

from benchmarks.apps.work import FOLDER, SETBACKS, Document, finish, note, work
from retoma import Context, Process, RetryLater


def async_step(number: int) -> Callable[[Context], Awaitable[Document]]:
    async def step(ctx: Context) -> Document:
        return await work(ctx.input, number)

    return step


def plain_step(number: int) -> Callable[[Context], Document]:
    def step(ctx: Context) -> Document:
        return finish(ctx.input, number)

    return step


def chain(
    name: str, length: int, step: Callable[[int], Callable[[Context], object]], destination: str | None = None
) -> Process:
    process = Process(name)
    for number in range(1, length + 1):
        process.step(name=f"step{number}", destination=destination)(step(number))
    return process


def deferred_step(number: int) -> Callable[[Context], Awaitable[Document]]:
    async def step(ctx: Context) -> Document:
        if number == 1 and ctx.attempt == 1:
            note(SETBACKS, ctx.input, 1)
            raise RetryLater(after=ctx.input["pause"])
        return finish(ctx.input, number)

    return step


async1, async3, async20 = (chain(f"async{length}", length, async_step) for length in (1, 3, 20))
plain1, plain3, plain20 = (chain(f"plain{length}", length, plain_step) for length in (1, 3, 20))
deferred = chain("deferred", 3, deferred_step)
healthy = chain("healthy", 3, async_step, destination="healthy")
stranded = Process("stranded")


@stranded.step(destination="dead", timeout=5)
async def call(ctx: Context) -> None:
    """Hangs until its time-out. Once the driver has made the file `refusing`, it fails at once."""
    if ctx.attempt == 1:
        note(SETBACKS, ctx.input, 1)
    if not (FOLDER / "refusing").exists():
        await asyncio.Event().wait()
    raise ConnectionRefusedError("the destination is dead")
