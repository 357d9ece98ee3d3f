"""The documents that are submitted."""

import random
from dataclasses import dataclass

# Each document takes another stretch, so that a batch of them compresses no better than one.
_NOISE = random.Random(0).randbytes(2**22).hex().encode()


@dataclass(frozen=True)
class Workload:
    type: str = "async3"
    steps: int = 3
    size: int = 1000
    # Seconds that each step sleeps, or for the type `deferred` that the process waits.
    pause: float = 0

    def document(self, number: int) -> bytes:
        head = b'{"id":%d,"pause":%g,"filler":"' % (number, self.pause)
        start = number * 104_729 % (len(_NOISE) - self.size)
        return head + _NOISE[start : start + self.size - len(head) - 2] + b'"}'


STANDARD = Workload()
