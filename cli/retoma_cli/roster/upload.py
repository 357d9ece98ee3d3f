"""Sends the entries to reception, and tells how each fared."""

import asyncio
import contextlib
from collections import Counter
from pathlib import Path
from typing import Literal

from retoma.client import AsyncClient, CallFailed, InDoubt, NotFound
from retoma.client.models import TemplateChanges
from retoma_cli.lanes import Fuse, in_lanes
from retoma_cli.roster.entries import Entry
from retoma_cli.roster.photos import BadRow, lost_zeros
from retoma_cli.terminal import counted, note, print_json, progress, say, shorten

AT_ONCE = 8
# Reception's limit.
LARGEST_PHOTO = 32 * 2**20

Outcome = Literal["ready", "imported", "not imported", "unconfirmed"]


class Report:
    def __init__(self, file: Path, as_json: bool) -> None:
        self._file, self._as_json = file, as_json
        self.outcomes, self._asked = Counter[Outcome](), Counter[str]()
        self._empty_groups = set[str]()

    def row(self, entry: Entry, outcome: Outcome, answer: TemplateChanges | None = None) -> None:
        asked = Counter(change.action for change in answer.changes) if answer else Counter()
        self.outcomes[outcome] += 1
        self._asked.update(asked)
        self._empty_groups.update(answer.empty_groups if answer else ())
        where = f"{self._file}, line {entry.line}: {shorten(entry.id, 64) or 'no id'}"
        if self._as_json:
            counts = {"enrolments": asked["enroll"], "removals": asked["remove"]}
            print_json(vars(entry) | {"photo": entry.photo and str(entry.photo), "outcome": outcome} | counts)
        elif entry.error:
            say(f"{where}: {outcome}: {entry.error}")
        elif outcome == "ready":
            places = [*entry.devices, *(f"group {group}" for group in entry.groups)]
            say(f"{where}: {entry.name}; {entry.photo}; {', '.join(places)}")

    def summary(self, dry_run: bool) -> None:
        tell, people = note if self._as_json else say, counted(self.outcomes.total(), "person", "people")
        if dry_run:
            tell(f"{self.outcomes['ready']:,} of {people} can be sent. Nothing was.")
            return
        asked = (
            f"{counted(self._asked['enroll'], 'enrolment')} and {counted(self._asked['remove'], 'removal')}"
        )
        tell(f"Imported {self.outcomes['imported']:,} of {people}, and asked devices for {asked}.")
        if groups := ", ".join(sorted(self._empty_groups)):
            note(f"No device is in these groups yet, unless they are misspelt: {groups}.")


class Upload:
    def __init__(self, client: AsyncClient, report: Report, readmit: bool) -> None:
        self._client, self._report, self._readmit = client, report, readmit
        self._fuse = Fuse()

    async def run(self, entries: list[Entry]) -> None:
        with progress("Importing", len(entries)) as self._advance:
            async with self._client:
                self._known = {person.id async for person in self._client.people()}
                # Unless the file has that id too, in which case the two are different people.
                others = self._known.difference(entry.id for entry in entries)
                self._padded = {id.lstrip("0"): id for id in others if id.isdecimal() and id[0] == "0"}
                await in_lanes(AT_ONCE, entries, self._import)

    async def _import(self, entry: Entry) -> None:
        try:
            with self._fuse.guard():
                answer = await self._send(entry)
        except (BadRow, OSError, CallFailed) as error:
            if isinstance(error, CallFailed) and error.status in (401, 403):
                raise
            entry.error = str(error)
            self._report.row(entry, "unconfirmed" if isinstance(error, InDoubt) else "not imported")
        else:
            self._report.row(entry, "imported", answer)
        self._advance(1)

    async def _send(self, entry: Entry) -> TemplateChanges:
        assert entry.photo
        if entry.id not in self._known:
            self._check_newcomer(entry.id)
        data = await asyncio.to_thread(_read, entry.photo)
        await self._check_not_erased(entry.id)
        return await self._client.put_template(
            entry.id, "face", name=entry.name, data=data, devices=entry.devices, groups=entry.groups
        )

    def _check_newcomer(self, id: str) -> None:
        # A second record of one face would go on opening doors after the first is erased.
        if len(padded := self._padded.get(id.lstrip("0"), "")) > len(id):
            raise BadRow(lost_zeros(id, f"there is a person {padded}"))

    async def _check_not_erased(self, id: str) -> None:
        """An old file must not let a dismissed employee back in, nor one who is erased while it is sent."""
        with contextlib.suppress(NotFound):
            if not self._readmit and (await self._client.person(id)).erased:
                raise BadRow("this person was erased: remove the row, or add --readmit")


def _read(photo: Path) -> bytes:
    if (size := photo.stat().st_size) > LARGEST_PHOTO:
        raise BadRow(f"{photo} is larger than {LARGEST_PHOTO >> 20} MB")
    if not size:
        raise BadRow(f"{photo} is empty")
    return photo.read_bytes()
