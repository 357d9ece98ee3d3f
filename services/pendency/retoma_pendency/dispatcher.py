"""Acts on what the fold accepted: decides what each gateway is sent next."""

import asyncio
import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import NoReturn

from retoma.database import persevere, queries
from retoma.fold import Accepted
from retoma.service import Service
from retoma_pendency.bridge import Bridge
from retoma_pendency.handling import ErrorDesk
from retoma_pendency.journal import Journal
from retoma_pendency.projection import load_deliveries
from retoma_pendency.rules import Delivery, DeliveryKey, Key, State
from retoma_pendency.sender import Sender
from retoma_pendency.settings import PendencySettings
from retoma_pendency.station import Claim, Owned, Station
from retoma_schemas.base import now
from retoma_schemas.pendencies import Ack, Action, AnyPendencyEvent, Attempt, PresenceChanged, SendClaimed

SQL = queries("retoma_pendency", "pendency.sql")
TICK = 0.1


class Dispatcher:
    def __init__(
        self, service: Service, settings: PendencySettings, journal: Journal, bridge: Bridge, desk: ErrorDesk
    ) -> None:
        self._service, self._settings = service, settings
        self._journal, self._bridge, self._desk = journal, bridge, desk
        self._sender = Sender(service, settings, journal, bridge)
        self._stations: dict[str, Station] = {}
        self._has_new_gateways = False
        bridge.on_status = self._on_status

    def took_over(self, partition: Owned) -> None:
        self._journal.partitions[partition.number] = partition
        self._bridge.take_acks(0 in self._journal.partitions)
        self._has_new_gateways = True

    def gave_up(self, partition: Owned) -> None:
        self._journal.partitions.pop(partition.number, None)
        self._bridge.take_acks(0 in self._journal.partitions)
        self._stations = {name: s for name, s in self._stations.items() if s.partition is not partition}

    def finishing(self, partition: Owned) -> Collection[str]:
        """A repeated command is harmless, so the next owner need not wait for anything."""
        return ()

    def accepted(self, batch: Sequence[Accepted[Key, AnyPendencyEvent, State]]) -> None:
        touched, clock = set(), time.monotonic()
        for partition, _, key, event, state in batch:
            if not self._journal.owns(partition):
                continue
            station = self._station(event.gateway, partition)
            touched.add(station)
            if isinstance(key, DeliveryKey) and isinstance(state, Delivery):
                station.observe(key, event, state, clock)
                if isinstance(event, Ack):
                    self._desk.attend(partition, key, state)
            else:
                station.note_backlog(clock)
                if station.state.online_since == event.at:
                    station.came_back()
        for station in touched:
            self._serve(station)

    async def stations(self) -> list[Station]:
        """Every gateway of ours that has devices."""
        found = []
        for (gateway,) in await persevere(lambda: self._service.db.fetch(SQL["gateways"])):
            if partition := self._journal.partition_of(gateway):
                found.append(self._station(gateway, partition))
        return found

    def is_reachable(self, station: Station) -> bool:
        """A change of presence goes through the log first, as it decides what is owed."""
        if not self._bridge.commands or not self._journal.owns(station.partition):
            return False
        recorded = station.state
        online, heartbeat = self._bridge.presence.of(station.id, recorded, time.monotonic())
        if online is None or (online, heartbeat) == (recorded.online, recorded.heartbeat):
            return online is not False and not station.is_announcing
        if not station.is_announcing:
            station.is_announcing = True
            self._service.spawn(self._announce(station, online, heartbeat))
        return False

    def send(
        self, station: Station, key: DeliveryKey, action: Action, targets: list[Attempt], retry: bool
    ) -> None:
        worker = station.partition.ownership.worker
        event = SendClaimed(
            at=now(), worker=worker, action=action, retry=retry, targets=targets, **key._asdict()
        )
        claim = station.claims[key, action] = Claim(event)
        self._service.spawn(self._see_through(station, key, claim))

    async def tend(self) -> NoReturn:
        """Notices lapsed heartbeats, and feeds the queues from the table."""
        while True:
            await asyncio.sleep(TICK)
            if self._has_new_gateways:
                self._has_new_gateways = False
                await self.stations()
            for station in list(self._stations.values()):
                if self.is_reachable(station):
                    if station.wants_scan(time.monotonic()):
                        await persevere(partial(self._scan, station))
                    self._serve(station)

    def _station(self, gateway: str, partition: Owned) -> Station:
        if gateway not in self._stations:
            settings = self._settings
            self._stations[gateway] = Station(gateway, partition, settings.window, settings.pendency_min_age)
        return self._stations[gateway]

    def _on_status(self, gateway: str) -> None:
        if station := self._stations.get(gateway):
            self._serve(station)
        elif self._journal.partition_of(gateway):
            self._has_new_gateways = True

    def _serve(self, station: Station) -> None:
        if self.is_reachable(station):
            for key, action, targets in station.next_sends(time.monotonic()):
                self.send(station, key, action, targets, retry=False)

    async def _see_through(self, station: Station, key: DeliveryKey, claim: Claim) -> None:
        event = claim.event
        pace = station.paces[event.action]
        sent = await self._sender.send(station, key, claim)
        del station.claims[key, event.action]
        if not event.retry and len(sent) < len(event.targets):
            pace.forget(key, {t.device for t in event.targets} - {t.device for t in sent})
            station.note_backlog(time.monotonic())

    async def _announce(self, station: Station, online: bool, heartbeat: float | None) -> None:
        worker = station.partition.ownership.worker
        event = PresenceChanged(
            at=now(), gateway=station.id, worker=worker, online=online, heartbeat=heartbeat
        )
        await self._journal.record(station.partition, event)
        station.is_announcing = False
        self._serve(station)

    async def _scan(self, station: Station) -> None:
        began, limit = time.monotonic(), 2 * self._settings.window
        async with self._service.db.acquire() as db:
            rows = await db.fetch(
                SQL["owed"],
                station.id,
                station.state.online_since,
                station.held_back("remove"),
                station.held_back("enroll"),
                limit,
            )
            owed = [(DeliveryKey(station.id, person, kind), action) for person, kind, action in rows]
            keys = [key for key, action in owed if not station.is_waiting(key, action)]
            loaded = await load_deliveries(db, keys) if keys else {}
        has_more = bool(keys) or len(rows) >= limit
        station.scanned(began, has_more, {key: loaded[key] for key in keys if key in loaded})
