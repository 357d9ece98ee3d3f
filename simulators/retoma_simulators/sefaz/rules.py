"""The limits and delays that differ from state to state, and the blocks for misuse (656)."""

import time
from collections import Counter, deque

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveFloat

from retoma_simulators.sefaz.calls import Call


class Rules(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    window: PositiveFloat = 3600
    block: PositiveFloat = 3600
    key_queries: NonNegativeInt = 10
    receipt_queries: NonNegativeInt = 40
    status_calls: NonNegativeInt = 40
    rejections: NonNegativeInt = 30
    event_rejections: NonNegativeInt = 20
    lot_seconds: NonNegativeFloat = 0
    cancel_within: NonNegativeFloat | None = None


# A caller at one service of one authority: what a block falls on.
Line = tuple[str, str, str, str]
Repeat = tuple[Line, str, int | None]


class Misuse:
    def __init__(self) -> None:
        self._recent: deque[tuple[float, Repeat]] = deque()
        self._counts: Counter[Repeat] = Counter()
        self._blocked_at: dict[Line, float] = {}

    def forget(self) -> None:
        self._recent.clear()
        self._counts.clear()
        self._blocked_at.clear()

    def is_blocked(self, call: Call, rules: Rules) -> bool:
        since = self._blocked_at.get(_line(call))
        return since is not None and time.monotonic() < since + rules.block

    def earns_block(self, call: Call, outcomes: dict[str, int], rules: Rules) -> bool:
        """Counts a call and its cStat for each subject. Queries count always, the rest when rejected."""
        now, line = time.monotonic(), _line(call)
        while self._recent and self._recent[0][0] <= now - rules.window:
            _, past = self._recent.popleft()
            self._counts[past] -= 1
            if not self._counts[past]:
                del self._counts[past]
        repeats: list[Repeat]
        queries = {"query": rules.key_queries, "receipt": rules.receipt_queries, "status": rules.status_calls}
        if call.service in queries:
            limit, repeats = queries[call.service], [(line, call.subjects[0], None)]
        else:
            limit = rules.rejections if call.service == "authorization" else rules.event_rejections
            repeats = [(line, subject, cstat) for subject, cstat in outcomes.items() if cstat >= 200]
        self._recent.extend((now, repeat) for repeat in repeats)
        self._counts.update(repeats)
        if is_over := any(self._counts[repeat] > limit for repeat in repeats):
            self._blocked_at[line] = now
        return is_over


def _line(call: Call) -> Line:
    return call.caller, call.authority, call.environment, call.service
