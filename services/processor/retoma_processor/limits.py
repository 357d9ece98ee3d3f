"""A destination's limits, and one processor's part of them. No I/O."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field


class Limit(BaseModel, extra="forbid"):
    # Steps under way at once, and steps begun each second, over all processors.
    concurrency: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    rate: Annotated[float, Field(gt=0, le=1e6)] | None = None

    @property
    def burst(self) -> float:
        """Enough that no token is lost between two renewals."""
        return 1 + (self.rate or 0) / 5


@dataclass
class Permits:
    """What this processor holds of one destination's limits."""

    limit: Limit
    slots: int = 0
    tokens: int = 0
    valid_until: float = -math.inf
    in_use: int = 0
    # Claimed and not yet begun. These keep their tokens, so that claims held up in Kafka cannot pile up
    # and then all begin at once.
    promised: int = 0

    def available(self) -> bool:
        return (
            time.monotonic() < self.valid_until
            and (self.limit.concurrency is None or self.in_use < self.slots)
            and (self.limit.rate is None or self.promised < self.tokens)
        )


def fair_shares(total: int, wanted: Mapping[str, int], turn: int) -> dict[str, int]:
    """Splits `total` evenly, and passes on what a holder does not want. `turn` rotates the odd ones."""
    shares = dict.fromkeys(wanted, 0)
    while total and (short := sorted(holder for holder in wanted if shares[holder] < wanted[holder])):
        first, each = turn % len(short), max(1, total // len(short))
        for holder in short[first:] + short[:first]:
            more = min(each, wanted[holder] - shares[holder], total)
            shares[holder] += more
            total -= more
    return shares
