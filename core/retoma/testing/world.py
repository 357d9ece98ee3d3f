"""What steps reach through their context, in memory."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from retoma.enrolment import Enrolment, Standing
from retoma.shared import MemoryRecords, Shared


class People:
    """Stands for the API's people, and for the devices that answer."""

    def __init__(self) -> None:
        self._templates: dict[str, dict[str, Standing]] = {}
        self._erased: set[str] = set()

    def enrol(self, person: str, devices: Iterable[str], *, kind: str = "face") -> None:
        """A new template belongs on exactly these devices, and none has confirmed it."""
        if isinstance(devices, str):
            raise TypeError(f"give a list of devices, such as [{devices!r}]")
        self._templates.setdefault(person, {})[kind] = Standing(pending=sorted(set(devices)))

    def confirm(self, person: str, *devices: str, kind: str = "face") -> None:
        """These devices confirm the template, or all of them if none is named."""
        standing, taken = self._take(person, kind, devices)
        standing.confirmed = sorted(standing.confirmed + taken)

    def give_up(self, person: str, *devices: str, kind: str = "face", error: str | None = None) -> None:
        """The pendencies of these devices give up, or all of them if none is named."""
        standing, taken = self._take(person, kind, devices)
        standing.gave_up = dict(sorted((standing.gave_up | dict.fromkeys(taken, error)).items()))

    def erase(self, person: str) -> None:
        del self._templates[person]
        self._erased.add(person)

    def standing(self, enrolment: Enrolment) -> Standing:
        if enrolment.person not in self._templates:
            return Standing("erased" if enrolment.person in self._erased else "unknown")
        return self._templates[enrolment.person].get(enrolment.kind, Standing())

    def _take(self, person: str, kind: str, devices: tuple[str, ...]) -> tuple[Standing, list[str]]:
        standing = self.standing(Enrolment(person, kind))
        unconfirmed = {*standing.pending, *standing.gave_up}
        taken = set(devices) or unconfirmed
        if not taken or not taken <= unconfirmed:
            missing = ", ".join(sorted(taken - unconfirmed)) or "any device"
            raise ValueError(f"{person!r} has no unconfirmed {kind} template on {missing}: enrol it first")
        standing.pending = [device for device in standing.pending if device not in taken]
        standing.gave_up = {device: code for device, code in standing.gave_up.items() if device not in taken}
        return standing, list(taken)


class World:
    """The backend of every context in one sandbox."""

    def __init__(self, time: datetime) -> None:
        self.time = time
        self.people = People()
        self.shared = Shared(MemoryRecords(), self.now)
        self.files: dict[tuple[str, str], bytes] = {}
        self.labels = defaultdict[str, set[tuple[str, str]]](set)

    def now(self) -> datetime:
        return self.time

    async def publish(
        self, process_type: str, name: str, media_type: str, body: bytes, replace: bool
    ) -> None:
        if replace or (process_type, name) not in self.files:
            # Text is refused here as PostgreSQL's driver refuses it.
            self.files[process_type, name] = bytes(memoryview(body))

    async def published(self, process_type: str, name: str) -> bytes | None:
        return self.files.get((process_type, name))

    async def label(self, process_id: str, name: str, value: str) -> None:
        self.labels[process_id].add((name, value))

    async def standing(self, enrolment: Enrolment) -> Standing:
        return self.people.standing(enrolment)
