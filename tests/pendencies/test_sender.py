"""How sends share their queries, with stand-ins for the log, the tables and the broker."""

import asyncio
from types import SimpleNamespace

from retoma.fold import Partition
from retoma_pendency.sender import LOT, LOTS_AT_ONCE, Sender
from retoma_pendency.station import Claim, Station
from retoma_schemas.base import now
from tests.pendencies import events

WANTED = {"devices": ["door"], "versions": [1], "unconfirmed_removals": [None], "name": "N", "data": b"photo"}


def test_messages_that_come_one_from_each_gateway_share_a_lot():
    lots, topics, gateways = [], [], [f"gw{number}" for number in range(LOTS_AT_ONCE + LOT)]

    async def fetchmany(_, asked):
        lots.append(len(asked))
        await asyncio.sleep(0)
        return [WANTED] * len(asked)

    async def record(*_):
        pass

    async def publish(topic, *_):
        topics.append(topic)

    async def scenario():
        sender = Sender(
            SimpleNamespace(db=SimpleNamespace(fetchmany=fetchmany)),
            SimpleNamespace(pendency_expiry=300, pendency_interval=20),
            SimpleNamespace(record=record, owns=lambda _: True),
            SimpleNamespace(commands=SimpleNamespace(publish=publish)),
        )

        def send(gateway):
            claim = events.claimed(1, 0).model_copy(update={"gateway": gateway, "at": now()})
            station = Station(gateway, Partition(0, 1, None, 0, 0, states={}), 1, 30)
            return sender.send(station, [Claim(claim, accepted=True)])

        return await asyncio.gather(*map(send, gateways))

    assert [key.gateway for sent in asyncio.run(scenario()) for key in sent] == gateways
    assert sorted(topics) == sorted(f"retoma/gateways/{gateway}/commands" for gateway in gateways)
    assert len(lots) <= LOTS_AT_ONCE + 1
