"""Reads what the steps wrote, so that no engine vouches for its own work."""

from array import array
from pathlib import Path

from benchmarks.checks import count_down, require


class Ledger:
    """The entries from now on. They have one size, so the file's length counts them at no cost."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self._path, self._start = path, path.stat().st_size

    def count(self) -> int:
        return (self._path.stat().st_size - self._start) // 8

    async def reach(self, entries: int) -> None:
        async def missing() -> int:
            return entries - self.count()

        await count_down(f"entries missing from the ledger of {self._path.name}", missing)

    def verify(self, ids: range, steps: int) -> None:
        """Each of these processes ran each step once and in order, and nothing else ran."""
        with self._path.open("rb") as file:
            file.seek(self._start)
            entries = array("I", file.read())
        reached = bytearray(len(ids))
        for process, step in zip(entries[::2], entries[1::2], strict=True):
            require(process in ids, "a step ran for a process of an earlier measure")
            place = process - ids.start
            require(step == reached[place] + 1, f"process {process} ran step {step} after {reached[place]}")
            reached[place] = step
        require(reached.count(steps) == len(ids), f"{len(ids) - reached.count(steps)} processes lack steps")
