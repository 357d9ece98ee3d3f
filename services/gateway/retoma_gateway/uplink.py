"""The gateway's MQTT connection, which mends itself: commands in, acks and status out."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from typing import NoReturn

from paho.mqtt.client import MQTTMessage

from retoma.mqtt import MAX_IN_FLIGHT, Connection, Refused
from retoma.service import Link
from retoma_gateway.driver import TerminalError
from retoma_gateway.worker import Job
from retoma_schemas.mqtt import Acks, DeviceError, DeviceResult, Status, topic

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 10
# Terminals that finish within this time of each other share an ack.
GATHER = 0.25
# Keeps the ack for a gateway's most terminals within the megabyte that Retoma reads.
MAX_MESSAGE = 200


class Uplink:
    """It asks for no session, so the broker stores no photo for it: Retoma sends again when it is back."""

    def __init__(self, url: str, gateway: str, heartbeat: float) -> None:
        self._url, self._gateway, self._heartbeat = url, gateway, heartbeat
        self.link = Link("MQTT")
        self._unsent = defaultdict[tuple[str, str], dict[str, DeviceResult]](dict)
        self._has_unsent = asyncio.Event()

    def report(self, job: Job, error: TerminalError | None) -> None:
        device, version = job.target.device, job.target.version
        told = DeviceError(code=error.code[:64], message=error.message[:MAX_MESSAGE]) if error else None
        results = self._unsent[job.person, job.kind]
        if device not in results or results[device].version <= version:
            results[device] = DeviceResult(device=device, version=version, ok=not error, error=told)
        self._has_unsent.set()

    async def keep(self, on_command: Callable[[bytes], None]) -> NoReturn:
        pause = FIRST_PAUSE
        while True:
            began = time.monotonic()
            try:
                await self._serve(on_command)
            except Refused as refusal:
                # A subscription is granted whatever the ACL says. This is the first that we hear of it.
                self.link.down(f"{refusal}: is this the account of {self._gateway}?")
            except OSError as error:
                reason = str(error) or "timed out"
                if self.link.is_up.is_set() and pause > FIRST_PAUSE * 4:
                    reason += "; if this goes on, look for a second gateway with this id"
                self.link.down(reason)
            # Being accepted is not enough to start afresh: two with one id evict each other.
            is_steady = time.monotonic() - began > 2 * LONGEST_PAUSE
            pause = FIRST_PAUSE if is_steady else min(2 * pause, LONGEST_PAUSE)
            await asyncio.sleep(random.uniform(pause / 2, pause))

    async def _serve(self, on_command: Callable[[bytes], None]) -> None:
        inbox = asyncio.Queue[MQTTMessage]()
        # With a fixed id, the will of a dead connection comes before this one's status, not after it.
        connection = Connection(f"gateway-{self._gateway}", lambda _, message: inbox.put_nowait(message))
        connection.leave_will(topic(self._gateway, "status"), Status(online=False).encode())
        async with connection.opened(self._url):
            await connection.subscribe(topic(self._gateway, "commands"), qos=1)
            await connection.until_lost(
                _take(connection, inbox, on_command), self._beat(connection), self._send_acks(connection)
            )

    async def _beat(self, connection: Connection) -> NoReturn:
        """Each beat is a round trip, so it also finds a connection that only looks alive."""
        status = Status(online=True, heartbeat=self._heartbeat).encode()
        while True:
            await connection.publish(topic(self._gateway, "status"), status, retain=True)
            self.link.up()
            await asyncio.sleep(self._heartbeat)

    async def _send_acks(self, connection: Connection) -> NoReturn:
        while True:
            await self._has_unsent.wait()
            if len(self._unsent) < MAX_IN_FLIGHT:
                await asyncio.sleep(GATHER)
            keys = list(islice(self._unsent, MAX_IN_FLIGHT))
            await asyncio.gather(*(self._send(connection, key) for key in keys))
            if not self._unsent:
                self._has_unsent.clear()

    async def _send(self, connection: Connection, key: tuple[str, str]) -> None:
        """A result is kept until the broker has it, over any number of connections."""
        sent = dict(self._unsent[key])
        ack = Acks(person=key[0], kind=key[1], results=list(sent.values()))
        await connection.publish(topic(self._gateway, "acks"), ack.encode())
        if left := {d: result for d, result in self._unsent.pop(key).items() if result is not sent.get(d)}:
            self._unsent[key] = left


async def _take(
    connection: Connection, inbox: asyncio.Queue[MQTTMessage], on_command: Callable[[bytes], None]
) -> NoReturn:
    while True:
        message = await inbox.get()
        on_command(bytes(message.payload))
        connection.ack(message)
        # Each command waits for the disk, and a burst must not hold up the heartbeat.
        await asyncio.sleep(0)
