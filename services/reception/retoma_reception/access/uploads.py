"""Stores templates, many requests to one commit."""

import asyncio
import hashlib
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from retoma.database import Connection
from retoma.outbox import Outbox
from retoma_reception.access.placements import SQL, Placement, place
from retoma_reception.problems import Problem
from retoma_schemas.pendencies import PendencyCreated

# Requests to one commit.
MAX_GROUP = 32


@dataclass
class Upload:
    """This template belongs on exactly these devices."""

    person: str
    kind: str
    name: str
    data: bytes
    devices: frozenset[str]
    outcome: asyncio.Future[list[PendencyCreated]] = field(default_factory=asyncio.Future)


class Uploads:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._queue = deque[Upload]()
        self._committing: asyncio.Task[None] | None = None

    async def store(self, upload: Upload) -> list[PendencyCreated]:
        """Returns once it is committed, with what it newly asks of devices."""
        self._queue.append(upload)
        if not self._committing or self._committing.done():
            self._committing = asyncio.create_task(self._commit())
        return await asyncio.shield(upload.outcome)

    async def _commit(self) -> None:
        """Each commit takes what arrived during the last one, up to a second upload for one person."""
        while queue := self._queue:
            group: dict[str, Upload] = {}
            while queue and queue[0].person not in group and len(group) < MAX_GROUP:
                upload = queue.popleft()
                group[upload.person] = upload
            try:
                async with self._outbox.transaction() as (db, events):
                    events += (created := await _store(db, group))
            except Exception as error:
                for upload in _unanswered(group):
                    upload.outcome.set_exception(error)
            else:
                for upload in _unanswered(group):
                    upload.outcome.set_result([event for event in created if event.person == upload.person])


def _unanswered(group: Mapping[str, Upload]) -> list[Upload]:
    return [upload for upload in group.values() if not upload.outcome.done()]


async def _store(db: Connection, group: Mapping[str, Upload]) -> list[PendencyCreated]:
    """Refuses the uploads that name an unknown device, and stores the others."""
    await db.execute(SQL["lock_people"], list(group))
    enrolled = defaultdict[tuple[str, str], set[str]](set)
    for person, kind, device, _ in await db.fetch(SQL["enrolments"], list(group)):
        enrolled[person, kind].add(device)
    devices = set[str]().union(*enrolled.values(), *(upload.devices for upload in group.values()))
    gateways = {row["id"]: row["gateway"] for row in await db.fetch(SQL["gateways_of"], list(devices))}
    for upload in group.values():
        if unknown := upload.devices - gateways.keys():
            upload.outcome.set_exception(
                Problem(422, f"devices: not registered: {', '.join(sorted(unknown))}.")
            )
    uploads, placements = _unanswered(group), []
    rows = [(u.person, u.kind, u.name, hashlib.sha256(u.data).digest(), u.data) for u in uploads]
    for upload, (is_new,) in zip(uploads, await db.fetchmany(SQL["store_template"], rows), strict=True):
        person, kind, wanted = upload.person, upload.kind, upload.devices
        before = enrolled[person, kind]
        placements += [
            Placement(person, kind, device, gateways[device], "enroll" if device in wanted else "remove")
            for device in sorted(before | wanted if is_new else before ^ wanted)
        ]
    return await place(db, placements)
