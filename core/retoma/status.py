from enum import IntEnum


class Status(IntEnum):
    WAITING = 1
    PROCESSING = 2
    COMPLETED = 3
    REJECTED = 4
    PARKED = 5
    CANCELLED = 6

    @property
    def state(self) -> str:
        return self.name.lower()


ENDED = frozenset({Status.COMPLETED, Status.REJECTED, Status.CANCELLED})
