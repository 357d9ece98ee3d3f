"""Who owns a partition according to its log, and what became of earlier owners. No I/O."""

from dataclasses import dataclass, field
from enum import Enum, auto

from retoma_schemas.ownership import PartitionClaimed, PartitionReleased

# An earlier owner is taken for dead after this many of our own claims, a second apart, have come back
# with no word from it. Counting round trips, not seconds, leaves out any time that Kafka was away.
PATIENCE = 6
# Epochs rise by one for each assignment. A stray claim with a huge one would leave none for anyone else.
MAX_LEAP = 2**24


class Fate(Enum):
    FINISHING = auto()
    LET_GO = auto()
    DIED = auto()


@dataclass
class Ownership:
    """As seen by `worker`, whose assignment has the given `epoch`."""

    worker: str
    epoch: int
    owner: str | None
    owner_epoch: int
    # After an outage, a predecessor that left no word may be alive, with its word still on the way.
    after_outage: bool = False
    claims_read: int = 0
    _ousted: str | None = None
    _hand_overs: dict[str, tuple[int, frozenset[str]]] = field(default_factory=dict)

    @property
    def is_mine(self) -> bool:
        return self.owner == self.worker

    @property
    def is_lost(self) -> bool:
        return self.claims_read > 0 and not self.is_mine

    def fold(self, event: PartitionClaimed | PartitionReleased) -> None:
        if isinstance(event, PartitionReleased):
            self._hand_overs[event.worker] = (self.claims_read, frozenset(event.finishing))
            if event.worker == self.owner:
                self.owner = None
            return
        if event.worker == self.worker:
            self.claims_read += 1
        if 0 < event.epoch - self.owner_epoch <= MAX_LEAP:
            self._ousted, self.owner, self.owner_epoch = self.owner, event.worker, event.epoch

    def fate(self, worker: str, work: str) -> Fate:
        """What became of `work`, which an earlier owner claimed and has given no outcome for."""
        heard_at, finishing = self._hand_overs.get(worker, (1, None))
        if finishing is None and worker == self._ousted and not self.after_outage:
            return Fate.DIED
        if finishing is not None and work not in finishing:
            return Fate.LET_GO
        return Fate.DIED if self.claims_read - heard_at >= PATIENCE else Fate.FINISHING
