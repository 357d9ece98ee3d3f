"""A process type whose renditions go wrong in each way."""

import os

from retoma import Process

rendered = Process("rendered", parse=bytes)


@rendered.step()
async def store(ctx):
    await ctx.publish("file", ctx.input, "text/plain")


@rendered.rendition("pid", media_type="text/plain")
def pid(published):
    print("This must not be taken for the answer.")
    return str(os.getpid()).encode()


@rendered.rendition("raises", media_type="text/plain")
def raises(published):
    raise ValueError(published)


@rendered.rendition("dies", media_type="text/plain")
def dies(published):
    os._exit(1)


@rendered.rendition("spins", media_type="text/plain")
def spins(published):
    while True:
        pass
