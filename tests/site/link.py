"""A bad link between one gateway and the broker. It reads MQTT packets, to lose and delay single messages."""

import asyncio
import contextlib
import json
import random
from collections import Counter

CONNACK, PUBLISH, PUBACK = 2, 3, 4
LOST, DELAYED, LONGEST_DELAY = 0.02, 0.05, 1.5
# For a packet whose sender has been answered already, so that the second answer matches nothing.
SPARE_ID = b"\xff\xff"


async def read_packet(reader):
    """Gives it, and where its fixed header ends."""
    head = await reader.readexactly(2)
    while head[-1] & 0x80:
        head += await reader.readexactly(1)
    length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[1:]))
    return head + await reader.readexactly(length), len(head)


class Publication:
    """A PUBLISH with QoS 1, whose properties take under 128 bytes."""

    def __init__(self, packet, start):
        at = start + 2 + int.from_bytes(packet[start : start + 2])
        self.channel = packet[start + 2 : at].decode().rpartition("/")[2]
        self.receipt = bytes([PUBACK << 4, 2]) + packet[at : at + 2]
        self.copy = packet[:at] + SPARE_ID + packet[at + 2 :]
        self.body = json.loads(packet[at + 3 + packet[at + 2] :])


class Link:
    """It loses and delays acks. After a command for someone `watched`, it repeats their previous one."""

    def __init__(self, broker_port, seed, watched):
        self._broker_port, self._random, self._watched = broker_port, random.Random(seed), watched
        self.counts = Counter()
        self._is_cut, self._flows = False, asyncio.Event()
        self._flows.set()
        self._writers, self._current = set(), {}
        self._previous, self._lost = {}, set()

    @contextlib.asynccontextmanager
    async def serving(self):
        server = await asyncio.start_server(self._carry, "127.0.0.1", 0)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield self
        finally:
            server.close()
            self._sever()

    async def cut(self, seconds):
        self._is_cut = True
        self._sever()
        await asyncio.sleep(seconds)
        self._is_cut = False

    async def stall(self, seconds):
        """Neither end is told, so only the missing heartbeats show it."""
        self._flows.clear()
        await asyncio.sleep(seconds)
        self._flows.set()

    def _sever(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _carry(self, from_gateway, to_gateway):
        if self._is_cut:
            return to_gateway.transport.abort()
        from_broker, to_broker = await asyncio.open_connection("127.0.0.1", self._broker_port)
        ends = {"gateway": to_gateway, "broker": to_broker}
        self._writers |= {to_gateway, to_broker}
        await asyncio.gather(
            self._pump(from_gateway, ends, "broker"), self._pump(from_broker, ends, "gateway")
        )
        self._writers -= {to_gateway, to_broker}
        return None

    async def _pump(self, reader, ends, to):
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while True:
                packet, start = await read_packet(reader)
                await self._flows.wait()
                if packet[0] >> 4 == CONNACK:
                    self._current = ends
                message = Publication(packet, start) if packet[0] >> 4 == PUBLISH else None
                if message and message.channel == "acks" and self._withholds(message):
                    _write(ends["gateway"], message.receipt)
                    continue
                if message and message.channel == "commands":
                    self._echo(message)
                _write(ends[to], packet)
        for writer in ends.values():
            writer.close()

    def _withholds(self, ack):
        self.counts["acks"] += 1
        draw, subject = self._random.random(), (ack.body["person"], ack.body["results"][0]["version"])
        # Only once: with bad luck four times in a row, an enrolment would rightly be given up.
        if draw < LOST and subject not in self._lost:
            self._lost.add(subject)
            self.counts["acks lost"] += 1
            return True
        if draw > 1 - DELAYED:
            self._later("broker", ack.copy, "acks reordered")
            return True
        return False

    def _echo(self, command):
        self.counts["commands"] += 1
        if (person := command.body["person"]["id"]) in self._watched:
            if previous := self._previous.get(person):
                self._later("gateway", previous, "old commands delivered again")
            self._previous[person] = command.copy

    def _later(self, to, packet, what):
        def deliver():
            if self._flows.is_set() and _write(self._current[to], packet):
                self.counts[what] += 1

        asyncio.get_running_loop().call_later(self._random.uniform(0.2, LONGEST_DELAY), deliver)


def _write(writer, packet):
    if is_open := not writer.is_closing():
        writer.write(packet)
    return is_open
