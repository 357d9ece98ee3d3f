"""A process type for the command's tests."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from retoma import Process, Reject


class Greeting(BaseModel):
    name: str
    refuse: str | None = None
    # The step goes on until this file exists.
    gate: str | None = None


greeting = Process("greeting", input=Greeting)


@greeting.step()
async def greet(ctx):
    wanted = Greeting.model_validate(ctx.input)
    if wanted.refuse:
        raise Reject(wanted.refuse)
    if wanted.gate:
        await pass_gate(Path(wanted.gate))
    return f"Hello, {wanted.name}"


async def pass_gate(gate):
    gate.with_suffix(".reached").touch()
    while not gate.exists():
        await asyncio.sleep(0.05)
