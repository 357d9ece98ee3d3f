"""Makes renditions in child processes."""

import sys
import traceback
from functools import partial

from retoma.apps import load_process_types
from retoma.definition import Process
from retoma_reception.children import TIMEOUT, Children, Died, serve


class Missing(Exception):
    """The rendition needs a library that is not installed."""


class Failed(Exception):
    """The message is for the log: it may quote the file."""


class Renderer:
    def __init__(self, apps: list[str]) -> None:
        self._children = Children(__name__, *apps)

    async def render(self, process_type: str, rendition: str, files: list[bytes | None]) -> bytes:
        try:
            answer: tuple[str, bytes] = await self._children.ask(process_type, rendition, files)
        except (TimeoutError, Died) as error:
            raise Failed(f"Its process died, or took over {TIMEOUT} s: {error!r}") from None
        kind, content = answer
        if kind != "made":
            raise Missing(content.decode()) if kind == "missing" else Failed(content.decode())
        return content


def _make(
    types: dict[str, Process], process_type: str, rendition: str, files: list[bytes | None]
) -> tuple[str, bytes]:
    try:
        return "made", bytes(memoryview(types[process_type].renditions[rendition].function(*files)))
    except ImportError as error:
        return "missing", str(error).encode(errors="replace")
    except Exception:
        return "failed", traceback.format_exc().encode(errors="replace")


if __name__ == "__main__":
    serve(lambda: partial(_make, load_process_types(sys.argv[1:])))
