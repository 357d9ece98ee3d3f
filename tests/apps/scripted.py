"""Process types whose steps do what their input says, and write each attempt in a ledger of their own.

The input maps a step's name to one action for each attempt; after those, the step succeeds.
"""

import asyncio
import json
import logging
import os
import signal
import time
from datetime import date
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from retoma import Context, InvalidInput, Park, Process, Reject, RetryLater

FOLDER = Path(os.environ["LEDGER_FOLDER"])
RESULTS = {
    "huge": lambda: "x" * 2**21,
    "object": object,
    "nan": lambda: float("nan"),
    "surrogate": lambda: "\ud800",
    "deep": lambda: json.loads("[" * 199 + "]" * 199),
    "nul": lambda: {"text": "a\0b", "big": 10**30},
}


class Falsy(Exception):
    def __len__(self):
        return 0


FAULTS = {
    "falsy": Falsy,
    "fail": lambda: ConnectionError("no answer"),
    "garble": lambda: ValueError("a\0b\ud800" + "c" * 100_000),
    "exit": SystemExit,
    "cancelled": asyncio.CancelledError,
    "stop": StopIteration,
    "reject": lambda: Reject("out of stock"),
    "park": lambda: Park("ask a person"),
    "wait": lambda: RetryLater(Decimal("0.2")),
    "sleep": lambda: RetryLater(3600),
}


def note(ctx, step, what):
    entry = {"id": ctx.process_id, "step": step, "attempt": ctx.attempt, "what": what, "pid": os.getpid()}
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write(json.dumps(entry | {"key": ctx.idempotency_key, "at": time.time()}) + "\n")


def begin(ctx, step):
    note(ctx, step, "begin")
    actions = ctx.input.get(step, [])
    return actions[ctx.attempt - 1] if ctx.attempt <= len(actions) else ctx.input.get("otherwise", "ok")


def is_held(action):
    """`hold:NAME` waits for the test to open that gate; `down:NAME` fails until it has."""
    verb, _, gate = action.partition(":")
    closed = bool(gate) and not (FOLDER / f"open-{gate}").exists()
    if closed and verb == "down":
        raise ConnectionError("down")
    return closed


def end(ctx, step, action):
    note(ctx, step, "end")
    if action == "log":
        logging.getLogger("shop").warning("running low")
    if action == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if action in FAULTS:
        raise FAULTS[action]()
    return RESULTS[action]() if action in RESULTS else {"step": step}


def add_step(process, step, plain=False, **options):
    def in_thread(ctx):
        action = begin(ctx, step)
        while is_held(action):
            time.sleep(0.02)
        return end(ctx, step, action)

    async def on_loop(ctx):
        action = begin(ctx, step)
        while is_held(action):
            await asyncio.sleep(0.02)
        await asyncio.sleep(ctx.input.get("seconds", 0))
        return end(ctx, step, action)

    process.step(name=step, **options)(in_thread if plain else on_loop)


scripted = Process("scripted")
for name in os.environ.get("SCRIPTED_STEPS", "first,second,third").split(","):
    add_step(scripted, name)

plain = Process("plain")
add_step(plain, "first", plain=True)
add_step(plain, "second", plain=True, timeout=0.5)

strict = Process("strict")
add_step(strict, "first", timeout=0.3, max_attempts=2, max_backoff=0.1)
add_step(strict, "second", cancellable=False)

patient = Process("patient")
add_step(patient, "first", timeout=600)

routed = Process("routed")


def route(ctx):
    if ctx.input["to"] == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    return ctx.input["to"]


add_step(routed, "first", destination=route, max_backoff=0.5)


class Order(BaseModel):
    sku: str
    quantity: int


class Reservation(BaseModel):
    until: date


order = Process("order", input=Order)


@order.step()
async def reserve(ctx: Context) -> Reservation:
    return Reservation(until=date(2030, 1, ctx.input.quantity))


@order.step()
async def label(ctx: Context) -> str:
    text = f"{ctx.input.sku} until day {ctx.result(reserve).until.day}"
    await ctx.publish(ctx.input.sku, text.encode(), "text/plain")
    return text


def latin(document):
    if not document.startswith(b"note:"):
        raise InvalidInput("A note begins with 'note:'.")
    return document.decode("ascii" if document.startswith(b"note:ascii") else "latin-1")


memo = Process("memo", parse=latin)


@memo.step()
def echo(ctx: Context) -> str:
    return ctx.input
