"""Which gateways are online, by what they say. No I/O; times are monotonic."""

from typing import NamedTuple

from retoma_pendency.rules import Gateway
from retoma_schemas.mqtt import Status

MISSED_HEARTBEATS = 3


class _Heard(NamedTuple):
    status: Status
    at: float
    # The broker's stored copy, which may have outlived the gateway.
    retained: bool


class Presence:
    def __init__(self) -> None:
        self._heard: dict[str, _Heard] = {}
        # Not heard live since the broker was lost; and known to be back from that, but not yet by the log.
        self._cut_off, self._returned = set[str](), set[str]()
        # Those of the first that have not answered a command either.
        self._unseen = set[str]()

    def lose_broker(self) -> None:
        """Commands may have gone with it, and it published no wills."""
        self._cut_off |= self._heard.keys()
        self._unseen = set(self._cut_off)

    def hear(self, gateway: str, status: Status, retained: bool, now: float) -> None:
        before = self._heard.get(gateway)
        if not (retained and before and before.status == status):
            self._heard[gateway] = _Heard(status, now, retained)
        if gateway in self._cut_off:
            self._returned.add(gateway)
            # A stored status may be from before, with the gateway yet to subscribe again.
            if not retained:
                self._cut_off.remove(gateway)
                self._unseen.discard(gateway)

    def answered(self, gateway: str) -> None:
        self._unseen.discard(gateway)

    def note_absence(self, gateway: str) -> None:
        """It may be back before the log can be told that it left, and will have missed commands."""
        if not self._heard[gateway].status.online:
            self._returned.add(gateway)

    def is_in_doubt(self, gateway: str, recorded: Gateway) -> bool:
        """Whether its "online" may have outlived it. One with a heartbeat lapses by itself."""
        return gateway in self._unseen and recorded.online is True and not recorded.heartbeat

    def take_changes(self, gateway: str, recorded: Gateway, now: float) -> list[Status]:
        """What the log has yet to be told."""
        if recorded.online and gateway not in self._heard and gateway not in self._cut_off:
            # The broker has lost its status, so it crashed before this service started.
            self._cut_off.add(gateway)
            self._unseen.add(gateway)
        online, heartbeat = self.of(gateway, recorded, now)
        was_away = gateway in self._returned
        self._returned.discard(gateway)
        if was_away and online and recorded.online:
            return [Status(online=False), Status(online=True, heartbeat=heartbeat)]
        if online is None or (online, heartbeat) == (recorded.online, recorded.heartbeat):
            return []
        return [Status(online=online, heartbeat=heartbeat)]

    def of(self, gateway: str, recorded: Gateway, now: float) -> tuple[bool | None, float | None]:
        """Whether it is online, or None if it has never said; and its heartbeat."""
        if gateway not in self._heard:
            return recorded.online and not recorded.heartbeat, recorded.heartbeat
        status, at, retained = self._heard[gateway]
        if not status.online or not status.heartbeat:
            return status.online, None
        had_lapsed = retained and recorded.online is False and recorded.heartbeat is not None
        return not had_lapsed and now - at < MISSED_HEARTBEATS * status.heartbeat, status.heartbeat
