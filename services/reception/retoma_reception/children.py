"""Work done in a few child processes, so that it can neither stall, bloat nor crash reception."""

import asyncio
import os
import pickle
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from retoma_reception.places import Places

WORKERS = 2
# Seconds that one job may take, and that a child with nothing to do is kept.
TIMEOUT, IDLE = 60, 60
_LENGTH = 8


class Died(Exception):
    """The child ended without an answer."""


class Children:
    """Each runs `python -m MODULE ARGUMENTS`, which calls `serve`. They start when they are needed."""

    def __init__(self, module: str, *arguments: str) -> None:
        self._command = sys.executable, "-P", "-m", module, *arguments
        self._places = Places(WORKERS)
        self._idle: dict[Process, asyncio.TimerHandle] = {}

    async def ask(self, *job: object) -> Any:
        """Raises `Busy`, `Died` or `TimeoutError`."""
        async with self._places.take():
            child = await self._child()
            try:
                async with asyncio.timeout(TIMEOUT):
                    answer = await _ask(child, job)
            except BaseException as error:
                _end(child)
                if isinstance(error, EOFError | ConnectionError):
                    raise Died from None
                raise
            self._idle[child] = asyncio.get_running_loop().call_later(IDLE, self._retire, child)
        return answer

    async def _child(self) -> Process:
        # The one used last, so that a second stays only while there is work for two.
        while self._idle:
            child, timer = self._idle.popitem()
            timer.cancel()
            if child.returncode is None:
                return child
        return await asyncio.create_subprocess_exec(
            *self._command, stdin=PIPE, stdout=PIPE, start_new_session=True
        )

    def _retire(self, child: Process) -> None:
        del self._idle[child]
        _end(child)


def _end(child: Process) -> None:
    with suppress(ProcessLookupError):
        child.kill()


async def _ask(child: Process, job: object) -> Any:
    assert child.stdin
    assert child.stdout
    # Straight into the pipe, which spares a large job being copied.
    pickle.dump(job, child.stdin)
    await child.stdin.drain()
    length = int.from_bytes(await child.stdout.readexactly(_LENGTH))
    return pickle.loads(await child.stdout.readexactly(length))


def serve(prepare: Callable[[], Callable[..., object]]) -> None:
    """The child's side. It ends when its input does, so also when reception is killed."""
    answers = os.fdopen(os.dup(1), "wb")
    # What the work prints goes to the log, and not among the answers.
    os.dup2(2, 1)
    os.nice(5)
    work, jobs = prepare(), os.fdopen(0, "rb")
    while jobs.peek(1):
        answer = pickle.dumps(work(*pickle.load(jobs)))
        answers.write(len(answer).to_bytes(_LENGTH) + answer)
        answers.flush()
