"""Makes renditions in child processes, so that a slow or heavy one neither stalls nor bloats reception."""

import asyncio
import os
import pickle
import sys
import traceback
from asyncio.subprocess import PIPE, Process
from contextlib import suppress

from retoma.apps import load_process_types

WORKERS = 2
MAX_WAITING = 100
# Seconds that one rendition may take, and that a child with nothing to do is kept.
TIMEOUT, IDLE = 60, 60
_LENGTH = 8


class Busy(Exception):
    """Too many are waiting already."""


class Missing(Exception):
    """The rendition needs a library that is not installed."""


class Failed(Exception):
    """The message is for the log: it may quote the file."""


class Renderer:
    def __init__(self, apps: list[str]) -> None:
        self._apps = apps
        self._free, self._room = asyncio.Semaphore(WORKERS), asyncio.Semaphore(WORKERS + MAX_WAITING)
        self._idle: dict[Process, asyncio.TimerHandle] = {}

    async def render(self, process_type: str, rendition: str, files: list[bytes | None]) -> bytes:
        if self._room.locked():
            raise Busy
        async with self._room, self._free:
            child = await self._child()
            try:
                async with asyncio.timeout(TIMEOUT):
                    kind, content = await _ask(child, (process_type, rendition, files))
            except BaseException as error:
                _end(child)
                if isinstance(error, TimeoutError | EOFError | ConnectionError):
                    raise Failed(f"Its process died, or took over {TIMEOUT} s: {error!r}") from None
                raise
            self._idle[child] = asyncio.get_running_loop().call_later(IDLE, self._retire, child)
        if kind != "made":
            raise Missing(content.decode()) if kind == "missing" else Failed(content.decode())
        return content

    async def _child(self) -> Process:
        # The one used last, so that a second stays only while there is work for two.
        while self._idle:
            child, timer = self._idle.popitem()
            timer.cancel()
            if child.returncode is None:
                return child
        command = sys.executable, "-P", "-m", __name__, *self._apps
        return await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, start_new_session=True)

    def _retire(self, child: Process) -> None:
        del self._idle[child]
        _end(child)


def _end(child: Process) -> None:
    with suppress(ProcessLookupError):
        child.kill()


def _framed(message: object) -> bytes:
    pickled = pickle.dumps(message)
    return len(pickled).to_bytes(_LENGTH) + pickled


async def _ask(child: Process, job: object) -> tuple[str, bytes]:
    assert child.stdin
    assert child.stdout
    child.stdin.write(_framed(job))
    await child.stdin.drain()
    length = int.from_bytes(await child.stdout.readexactly(_LENGTH))
    answer: tuple[str, bytes] = pickle.loads(await child.stdout.readexactly(length))
    return answer


def _work(apps: list[str]) -> None:
    """The child. It ends when its input does, so also when reception is killed."""
    jobs, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    # What a rendition prints goes to the log, and not among the answers.
    os.dup2(2, 1)
    os.nice(5)
    types = load_process_types(apps)
    while length := int.from_bytes(jobs.read(_LENGTH)):
        process_type, rendition, files = pickle.loads(jobs.read(length))
        try:
            answer = "made", bytes(memoryview(types[process_type].renditions[rendition].function(*files)))
        except ImportError as error:
            answer = "missing", str(error).encode(errors="replace")
        except Exception:
            answer = "failed", traceback.format_exc().encode(errors="replace")
        answers.write(_framed(answer))
        answers.flush()


if __name__ == "__main__":
    _work(sys.argv[1:])
