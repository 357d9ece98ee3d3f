"""Process types for the tests of the commands and the client."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from retoma import Park, Process, Reject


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


approval = Process("approval", labels=lambda order: {"number": order["number"]})


@approval.step(destination="warehouse")
async def reserve(ctx):
    if ctx.input.get("park") and ctx.attempt == 1:
        raise Park(ctx.input["park"])
    await ctx.publish(ctx.input["number"], b"reserved", "text/plain")
    return "reserved"


@approval.step()
async def approve(ctx):
    return ctx.signal("approved")


@approval.rendition("loud", media_type="text/plain")
def loud(published):
    return published.upper()


async def pass_gate(gate):
    gate.with_suffix(".reached").touch()
    while not gate.exists():
        await asyncio.sleep(0.05)
