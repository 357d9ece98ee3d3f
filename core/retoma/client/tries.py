"""When a call is tried again, and what its failure means."""

import random
import time

from retoma.client.errors import TRY_AGAIN, CallFailed, InDoubt, NotFound, Refused, Unavailable

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2


class Tries:
    """The tries of one call."""

    def __init__(self, patience: float) -> None:
        self._patience, self._pause = patience, FIRST_PAUSE
        self._deadline: float | None = None
        # An earlier try may have been carried out, whatever is said to a later one.
        self.in_doubt = False

    def next_pause(self, trouble: str, status: int | None, retry_after: str | None = None) -> float:
        """Seconds until the next try. Raises once patience, which counts from the first failure, runs out."""
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self._patience
        if now >= self._deadline:
            raise self.failure(f"gave up after {self._patience:g} s: {trouble}", status)
        asked = float(retry_after) if retry_after and retry_after.isdecimal() else 0
        pause, self._pause = max(self._pause, asked), min(self._pause * 2, LONGEST_PAUSE)
        return min(pause * random.uniform(1, 1.5), self._deadline - now)

    def failure(self, trouble: str, status: int | None) -> CallFailed:
        if self.in_doubt:
            return InDoubt(trouble, status)
        if status is None or status >= 500 or status in TRY_AGAIN:
            return Unavailable(trouble, status)
        return (NotFound if status == 404 else Refused)(trouble, status)
