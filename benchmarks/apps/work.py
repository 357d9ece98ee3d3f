"""The body of a step, the same in every engine."""

import asyncio
import os
import struct
from pathlib import Path
from typing import Any

Document = dict[str, Any]

FOLDER = Path(os.environ["BENCHMARK_FOLDER"])
STEPS, SETBACKS = (
    os.open(FOLDER / n, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600) for n in ("steps", "setbacks")
)


def note(ledger: int, document: Document, step: int) -> None:
    os.write(ledger, struct.pack("II", document["id"], step))


def finish(document: Document, step: int) -> Document:
    note(STEPS, document, step)
    return {"step": step, "done": True}


async def work(document: Document, step: int) -> Document:
    if document["pause"]:
        await asyncio.sleep(document["pause"])
    return finish(document, step)
