"""The process types of a chaos run. Their steps follow their input, and keep a ledger of their own."""

import asyncio
import functools
import json
import os
import time
from contextlib import contextmanager
from pathlib import Path

from retoma import Context, Process, Reject, RetryLater
from tests.chaos.ledgers import result_of


@functools.cache
def ledger():
    # One for each worker, so that a kill can tear no line but a file's last.
    return os.open(
        Path(os.environ["LEDGER_FOLDER"], str(os.getpid())), os.O_WRONLY | os.O_CREAT | os.O_APPEND
    )


def note(*entry):
    os.write(ledger(), f"{json.dumps(entry)}\n".encode())


@contextmanager
def attempt(ctx, step, given):
    """Gives the seconds that the work takes, and afterwards raises what the input asks for."""
    script = ctx.input.get(step, {})
    note("began", time.time(), ctx.process_id, step, ctx.attempt, ctx.input["number"], given)
    outcome = "aborted"
    try:
        yield script.get("seconds", 0)
        outcome = script.get("outcome", "ok") if ctx.attempt <= script.get("times", ctx.attempt) else "ok"
    finally:
        note("ended", time.time(), ctx.process_id, step, ctx.attempt, outcome)
    if outcome == "fail":
        raise ConnectionError("no answer")
    if outcome == "wait":
        raise RetryLater(script["after"])
    if outcome == "reject":
        raise Reject("out of stock")


def define(name, plain):
    """With `plain`, the middle step runs on a thread."""
    process = Process(name)

    @process.step(destination=lambda ctx: f"warehouse-{ctx.input['number'] % 3}", max_backoff=2)
    async def reserve(ctx: Context) -> str:
        return await work(ctx, "reserve", None)

    async def on_loop(ctx: Context) -> str:
        return await work(ctx, "invoice", ctx.result(reserve))

    def in_thread(ctx: Context) -> str:
        with attempt(ctx, "invoice", ctx.result(reserve)) as seconds:
            time.sleep(seconds)
        return result_of(ctx.process_id, "invoice", ctx.attempt)

    invoice = process.step(name="invoice", destination="erp", max_backoff=2)(in_thread if plain else on_loop)

    @process.step(max_backoff=2, cancellable=False)
    async def ship(ctx: Context) -> str:
        return await work(ctx, "ship", ctx.result(invoice))

    return process


async def work(ctx, step, given):
    with attempt(ctx, step, given) as seconds:
        await asyncio.sleep(seconds)
    return result_of(ctx.process_id, step, ctx.attempt)


order, plain_order = define("order", plain=False), define("plain_order", plain=True)
