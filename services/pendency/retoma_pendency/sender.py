"""One send, from its claim to the record that the broker took it."""

import asyncio
import base64
import math
from datetime import timedelta

import structlog
from prometheus_client import Counter

from retoma.database import persevere, queries
from retoma.service import Service
from retoma_pendency.bridge import Bridge
from retoma_pendency.inbox import failure
from retoma_pendency.journal import Journal
from retoma_pendency.mqtt import Refused, TooLarge
from retoma_pendency.rules import DeliveryKey
from retoma_pendency.settings import PendencySettings
from retoma_pendency.station import ACTIONS, Claim, Station
from retoma_schemas.base import now
from retoma_schemas.mqtt import Command, Person, topic
from retoma_schemas.pendencies import Ack, Attempt, PendencySent, Result, SendClaimed, Target

SQL = queries("retoma_pendency", "pendency.sql")
# Templates in memory at once. Removals have as many places of their own, so they never wait behind photos.
PUBLISHING = 8
# After a send that could not be made, so that the next try is not a busy loop.
COOL_DOWN = 1

MESSAGES = Counter("retoma_commands", "MQTT commands that the broker took", ["action", "retry"])
BYTES = Counter("retoma_command_bytes", "Their payloads")
logger = structlog.get_logger()


class Sender:
    def __init__(
        self, service: Service, settings: PendencySettings, journal: Journal, bridge: Bridge
    ) -> None:
        self._db, self._journal, self._bridge = service.db, journal, bridge
        self._expiry = timedelta(seconds=settings.pendency_expiry)
        self._places = {action: asyncio.Semaphore(PUBLISHING) for action in ACTIONS}

    async def send(self, station: Station, key: DeliveryKey, claim: Claim) -> list[Attempt]:
        """Gives the targets that the message went to."""
        event, partition = claim.event, station.partition
        await self._journal.record(partition, event)
        if not claim.accepted:
            return []
        async with self._places[event.action]:
            outcome = await self._publish(station, key, event)
        if outcome is None:
            await asyncio.sleep(COOL_DOWN)
            return []
        await self._journal.record(partition, outcome)
        return outcome.targets if isinstance(outcome, PendencySent) else []

    async def _publish(
        self, station: Station, key: DeliveryKey, claim: SendClaimed
    ) -> PendencySent | Ack | None:
        wanted = await persevere(lambda: self._db.fetchrow(SQL["wanted"], *key, claim.action))
        assert wanted
        # The log can be behind the business tables: a photo that was replaced or erased is never sent.
        current = dict(zip(wanted["devices"], wanted["versions"], strict=True))
        targets = [target for target in claim.targets if current.get(target.device) == target.version]
        # From the claim's time, so that what a frozen worker sends on waking has expired.
        expires_at = claim.at + self._expiry
        seconds_left = math.ceil((expires_at - now()).total_seconds())
        connection = self._bridge.commands
        if not (targets and seconds_left > 0 and connection and self._journal.owns(station.partition)):
            return None
        payload = Command(
            action=claim.action,
            kind=key.kind,
            person=Person(id=key.person, name=wanted["name"]),
            data=base64.b64encode(wanted["data"]).decode() if wanted["data"] else None,
            targets=[Target(device=target.device, version=target.version) for target in targets],
            expires_at=expires_at,
        ).encode()
        try:
            await connection.publish(topic(key.gateway, "commands"), payload, seconds_left)
        except TooLarge:
            error = failure("message_too_large")
            results = [Result(device=t.device, version=t.version, error=error) for t in targets]
            return Ack(at=now(), results=results, **key._asdict())
        except Refused as refusal:
            logger.warning("the MQTT broker refuses commands", gateway=key.gateway, reason=str(refusal))
            return None
        except OSError:
            return None
        MESSAGES.labels(claim.action, str(claim.retry).lower()).inc()
        BYTES.inc(len(payload))
        # Were an earlier owner's clock ahead of ours, this send would look older than the reconnection.
        at = max(now(), station.state.online_since or claim.at)
        return PendencySent(at=at, retry=claim.retry, targets=targets, **key._asdict())
