import asyncio
import os
from collections.abc import Awaitable, Callable

from benchmarks.apps.work import FOLDER, SETBACKS, Document, finish, note, work
from retoma import Context, Process, RetryLater

# The driver makes these files: one lets `deferred` go on, and one makes `stranded` fail rather than hang.
RELEASED, REFUSING = FOLDER / "released", FOLDER / "refusing"
# And this one has the pid of the processor in which `held` never ends.
HOLDER = FOLDER / "holder"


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
        if number == 1 and not RELEASED.exists():
            note(SETBACKS, ctx.input, 1)
            raise RetryLater(after=ctx.input["pause"])
        return finish(ctx.input, number)

    return step


async1, async3, async20 = (chain(f"async{length}", length, async_step) for length in (1, 3, 20))
plain1, plain3, plain20 = (chain(f"plain{length}", length, plain_step) for length in (1, 3, 20))
deferred = chain("deferred", 3, deferred_step)
healthy = chain("healthy", 3, async_step, destination="healthy")
held, stranded = Process("held"), Process("stranded")


@held.step
async def hold(ctx: Context) -> Document:
    if int(HOLDER.read_text()) == os.getpid():
        note(SETBACKS, ctx.input, 1)
        await asyncio.Event().wait()
    return finish(ctx.input, 1)


@stranded.step(destination="dead", timeout=30)
async def call(ctx: Context) -> None:
    note(SETBACKS, ctx.input, 1)
    if not REFUSING.exists():
        await asyncio.Event().wait()
    raise ConnectionRefusedError("the destination is dead")
