"""Processes that an earlier owner left in status 2."""

import math
import time

from retoma.log import Log
from retoma.owner import claim_of
from retoma.ownership import Fate
from retoma_processor.lanes import ProcessPartition
from retoma_schemas.base import now
from retoma_schemas.processes import ProcessInterrupted

# How long an event may take to come back before it is appended again.
RESEND_AFTER = 10


class Orphans:
    """Those of one partition. Each is interrupted as soon as its outcome is known not to be coming."""

    def __init__(self, partition: ProcessPartition, log: Log, topic: str) -> None:
        self._partition, self._log, self._topic = partition, log, topic
        # When each was last interrupted.
        self._orphans: dict[str, float] = {}
        self._probe = (0, -math.inf)

    def add(self, process_id: str) -> None:
        self._orphans[process_id] = -math.inf

    def review(self) -> None:
        """Call it about once a second."""
        ownership, clock, waiting = self._partition.ownership, time.monotonic(), False
        for process_id, interrupted_at in list(self._orphans.items()):
            state = self._partition.states.get(process_id)
            if state is None or state.worker in (None, ownership.worker):
                del self._orphans[process_id]
            elif (fate := ownership.fate(state.worker or "", process_id)) is Fate.FINISHING:
                waiting = True
            elif clock - interrupted_at > RESEND_AFTER:
                self._orphans[process_id] = clock
                event = ProcessInterrupted(
                    at=now(),
                    process_id=process_id,
                    worker=ownership.worker,
                    claim=state.claim,
                    crashed=fate is Fate.DIED,
                )
                self._log.append(self._topic, event)
        claims_read, probed_at = self._probe
        if waiting and (ownership.claims_read > claims_read or clock - probed_at > RESEND_AFTER):
            self._probe = (ownership.claims_read, clock)
            self._log.append(self._topic, claim_of(ownership), self._partition.number)
