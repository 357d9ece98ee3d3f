"""How much a gateway and its devices may be sent before they answer. No I/O; times are monotonic."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from retoma_pendency.rules import DeliveryKey

# Mosquitto silently drops what exceeds 1000 queued messages for a client. Enrolments and removals
# are paced apart, and retries come on top.
MAX_UNREAD = 400


@dataclass(slots=True)
class _Line:
    """One device's unanswered messages, each with its version and its place in the order of sending."""

    waiting: dict[DeliveryKey, tuple[int, int]] = field(default_factory=dict)
    silent_since: float | None = None
    answered_at: float = -math.inf
    answered_place: int = 0


class Pace:
    """A device may have `window` messages unanswered. If silent for `patience`, it delays no others."""

    def __init__(self, window: int, patience: float) -> None:
        self._window, self._patience = window, patience
        self._lines = defaultdict[str, _Line](_Line)
        # Messages leave the broker in order, so all before the last one that was settled have left it.
        self._last_sent = self._last_settled = 0

    def allows(self, devices: Iterable[str], now: float) -> bool:
        """A message is never split: it goes to all of its devices, or waits."""
        if self._last_sent - self._last_settled >= max(MAX_UNREAD, self._window):
            return False
        has_room = False
        for device in devices:
            if self.holds_up(device, now):
                return False
            has_room = has_room or len(self._lines[device].waiting) < self._window
        return has_room

    def holds_up(self, device: str, now: float) -> bool:
        """Whether any message for this device has to wait for it."""
        line = self._lines[device]
        is_heard = line.silent_since is None or now - line.silent_since < self._patience
        return is_heard and len(line.waiting) >= self._window

    def holding_up(self, now: float) -> set[str]:
        return {device for device in self._lines if self.holds_up(device, now)}

    def sent(self, key: DeliveryKey, versions: Iterable[tuple[str, int]], now: float) -> None:
        self._last_sent += 1
        for device, version in versions:
            line = self._lines[device]
            if len(line.waiting) < self._window:
                line.waiting[key] = version, self._last_sent
            if line.silent_since is None:
                line.silent_since = now

    def awaited(self, key: DeliveryKey, device: str) -> int | None:
        """The version that the device has yet to answer for."""
        line = self._lines.get(device)
        return line.waiting[key][0] if line and key in line.waiting else None

    def answered(self, key: DeliveryKey, device: str, now: float) -> None:
        line = self._lines[device]
        if key in line.waiting:
            line.answered_at, line.answered_place = now, line.waiting[key][1]
            self.forget(key, (device,))
        line.silent_since = now if line.waiting else None

    def forget(self, key: DeliveryKey, devices: Collection[str]) -> None:
        """No answer is expected any more."""
        for device in devices:
            _, place = self._lines[device].waiting.pop(key, (0, 0))
            self._last_settled = max(self._last_settled, place)

    def is_queued(self, key: DeliveryKey, device: str, now: float) -> bool:
        """Whether the device is still working through earlier messages, so that a retry would be wasted."""
        line = self._lines[device]
        return (
            key in line.waiting
            and line.answered_place < line.waiting[key][1]
            and now - line.answered_at < self._patience
        )
