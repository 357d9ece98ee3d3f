"""When a destination counts as down, and how many retries it gets meanwhile. No I/O."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from retoma_schemas.destinations import DestinationNotification

# Seconds of tallies that a verdict rests on.
WINDOW = 5
MIN_FAILURES = 10
MAX_SUCCESS_RATE = 0.05
PROBES = 1
# After an outage, retries are let through at this many a second, doubling each second for this long.
FIRST_RELEASE, RAMP = 4, 12


class Calls(NamedTuple):
    successes: int
    failures: int

    @property
    def answered(self) -> bool:
        return self.successes > MAX_SUCCESS_RATE * (self.successes + self.failures)


@dataclass(frozen=True)
class Outage:
    destination: str
    began_at: datetime
    recovered_at: datetime | None = None
    told: bool = False
    # The watch was away, and all that waited has got through unseen. No more calls may come to judge by.
    drained: bool = False

    def allowance(self, now: datetime) -> int:
        """Retries for the next second."""
        if self.recovered_at is None:
            return PROBES
        return int(FIRST_RELEASE * 2 ** min((now - self.recovered_at).total_seconds(), RAMP))

    def notification(self) -> DestinationNotification:
        at = self.recovered_at or self.began_at
        return DestinationNotification(
            type="destination_up" if self.recovered_at else "destination_down",
            id=f"{self.destination}:{at.isoformat()}",
            at=at,
            destination=self.destination,
        )


def judge(destination: str, outage: Outage | None, calls: Calls, now: datetime) -> Outage | None:
    """The verdict after the latest `calls`. None lets retries run freely."""
    if outage and not outage.told:
        return outage
    if outage and not outage.recovered_at:
        is_back = calls.answered or (outage.drained and not calls.failures)
        return replace(outage, recovered_at=now, told=False) if is_back else outage
    if calls.failures >= MIN_FAILURES and not calls.answered:
        return Outage(destination, now)
    if outage and outage.recovered_at and (now - outage.recovered_at).total_seconds() < RAMP:
        return outage
    return None
