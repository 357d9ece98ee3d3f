"""`retoma submit`."""

import asyncio
import hashlib
import json
import os
import secrets
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote

from retoma.errors import SetupError
from retoma_cli.api import Api, CallFailed, InDoubt
from retoma_cli.terminal import printable

MEDIA_TYPES = {".xml": "application/xml", ".json": "application/json"}
AT_ONCE = 16
# Far above what reception accepts. It keeps a file named by mistake out of memory.
LARGEST_FILE = 16 * 2**20
UNFINISHED = {"waiting", "processing"}
# In place of a state, for a file that may or may not have a process.
UNCONFIRMED = "unconfirmed"


def find_documents(paths: Iterable[Path]) -> list[Path]:
    """Each file once, however many of the paths lead to it."""
    found: dict[bytes, Path] = {}
    for path in paths:
        for file in _documents_under(path) if path.is_dir() else [path]:
            found.setdefault(_real_path(file), file)
    return list(found.values())


def _real_path(file: Path) -> bytes:
    # Path.resolve raises RuntimeError for a link that loops.
    return os.path.realpath(bytes(file))


def _documents_under(folder: Path) -> list[Path]:
    files = list(_visible_files(folder))
    documents = sorted(file for file in files if file.suffix.lower() in MEDIA_TYPES)
    if not documents:
        raise SetupError(printable(f"There is no .xml or .json file in {folder}."))
    if others := len(files) - len(documents):
        note = f"{folder}: left out {others} (not .xml or .json, or a link to a folder)"
        print(printable(note), file=sys.stderr)
    return documents


def _visible_files(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> NoReturn:
        raise error  # By default a folder that cannot be read is skipped in silence.

    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        # A link to a folder may loop, so it is not followed. It is counted among what was left out.
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in names + links if not name.startswith("."))


class Submission:
    def __init__(self, api: Api, process_type: str, wait: bool, again: bool, as_json: bool) -> None:
        self._api, self._wait, self._as_json = api, wait, as_json
        self._path = f"/v1/submit/{quote(os.fsencode(process_type), safe='')}"
        self._salt = secrets.token_bytes(16) if again else b""
        self._unfinished: dict[Path, dict[str, Any]] = {}
        self._all_well = True

    async def run(self, documents: list[Path]) -> bool:
        """Prints a line for each document. True if all were accepted and, with `wait`, completed."""
        try:
            async with self._api:
                await self._for_each(documents, self._send)
                pause = 0.05
                while self._unfinished:
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, 1)
                    await self._for_each(list(self._unfinished), self._look)
        finally:
            # After Ctrl-C these processes go on, so their ids must be told.
            for file, process in self._unfinished.items():
                self._print(file, process)
        return self._all_well

    async def _for_each(self, files: list[Path], call: Callable[[Path], Awaitable[dict[str, Any]]]) -> None:
        queue = iter(files)

        async def lane() -> None:
            for file in queue:
                try:
                    process = await call(file)
                    if not {"id", "state"} <= process.keys():
                        raise CallFailed("the answer is not a process: check RETOMA_URL")
                except (CallFailed, OSError) as error:
                    self._all_well = False
                    known = {"state": UNCONFIRMED} if isinstance(error, InDoubt) else {}
                    self._print(file, self._unfinished.pop(file, known) | {"error": str(error)})
                else:
                    self._note(file, process)

        await asyncio.gather(*(lane() for _ in range(AT_ONCE)))

    def _read(self, file: Path) -> tuple[bytes, str]:
        """The content, and its idempotency key."""
        with file.open("rb") as source:
            content = source.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise CallFailed(f"the file is larger than {LARGEST_FILE >> 20} MB")
        # Two files with the same content are two documents, and so is a file that was edited.
        return content, hashlib.sha256(self._salt + _real_path(file) + b"\0" + content).hexdigest()

    async def _send(self, file: Path) -> dict[str, Any]:
        content, key = await asyncio.to_thread(self._read, file)
        media_type = MEDIA_TYPES.get(file.suffix.lower(), "application/octet-stream")
        headers = {"Idempotency-Key": key, "Content-Type": media_type}
        try:
            return await self._api.call("POST", self._path, content, headers)
        except asyncio.CancelledError:
            self._print(file, {"state": UNCONFIRMED, "error": "interrupted"})
            raise

    async def _look(self, file: Path) -> dict[str, Any]:
        return await self._api.call("GET", f"/v1/processes/{self._unfinished[file]['id']}")

    def _note(self, file: Path, process: dict[str, Any]) -> None:
        if self._wait and process["state"] in UNFINISHED:
            self._unfinished[file] = process
            return
        self._unfinished.pop(file, None)
        if self._wait and process["state"] != "completed":
            self._all_well = False
        self._print(file, process)

    def _print(self, file: Path, process: dict[str, Any]) -> None:
        fields = {name: process.get(name) for name in ("id", "state", "error", "result")}
        if self._as_json:
            line = json.dumps({"file": str(file), **fields})
        else:
            status = " ".join(str(fields[name]) for name in ("id", "state") if fields[name])
            line = f"{file}: {status or 'not accepted'}"
            if fields["error"]:
                line += f": {fields['error']}"
            elif fields["result"] is not None:
                line += f": {json.dumps(fields['result'], ensure_ascii=False)}"
        print(printable(line), flush=True)
