"""The ways in which paho and Mosquitto lose, reorder or stall messages, on the real broker."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from retoma.mqtt import RECEIVE_MAXIMUM, Refused, TooLarge
from retoma_pendency.presence import Presence
from retoma_pendency.rules import Gateway
from retoma_schemas.mqtt import MAX_TEMPLATE, Status, topic
from retoma_simulators.terminals import ControlId, Hikvision
from tests.gateway.bench import PHOTO, Ear, command, eventually

pytestmark = pytest.mark.anyio
COMMANDS, ACKS, STATUS = (topic("gw1", channel) for channel in ("commands", "acks", "status"))
ONLINE, OFFLINE = b'{"online":true,"heartbeat":60.0}', b'{"online":false}'
SESSION = {"client_id": "keeper", "session": 600}


async def leave_session(broker, wanted):
    ear = Ear(SESSION["client_id"])
    async with ear.connection.opened(broker.url, SESSION["session"]):
        await ear.connection.subscribe(wanted, 1)
    await eventually(lambda: "Client keeper disconnected" in broker.output())


async def online(bench, broker, terminal):
    """Gives a connection that hears the gateway's acks."""
    await bench.add(terminal)
    await bench.connect(broker.url).link.is_up.wait()
    return await bench.listen(broker.url, ACKS)


async def result(ear):
    (only,) = json.loads((await ear.next()).payload)["results"]
    return only


def restart(broker):
    broker.kill()
    broker.start()
    broker.wait_ready()


async def test_an_enrolment_that_the_broker_delivers_after_the_removal_changes_nothing(bench, broker):
    """Before 2.0.15, expired messages in a session let a newer one overtake an older."""
    terminal, sender = await bench.add(Hikvision()), (await bench.listen(broker.url)).connection
    await leave_session(broker, COMMANDS)
    for _ in range(20):
        await sender.publish(COMMANDS, b"stale", expiry=1)
    await sender.publish(COMMANDS, command(1))
    await asyncio.sleep(2.1)
    ear = Ear("keeper")
    # The overtaking needs the usual limit of 20 messages in flight.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("retoma.mqtt.RECEIVE_MAXIMUM", 20)
        async with ear.connection.opened(broker.url, 600):
            await sender.publish(COMMANDS, command(2, None))
            actions = []
            for _ in range(2):
                message = await ear.next()
                ear.connection.ack(message)
                bench.hear(message.payload)
                actions.append(json.loads(message.payload)["action"])
    if "version 2.0.11 " in broker.output():
        assert actions == ["remove", "enroll"]
    while (await bench.result())[0].action != "remove":
        pass
    assert await bench.ask(None, person="witness") == "ok"
    assert terminal.holdings() == []


async def test_more_acks_than_the_default_queue_wait_for_the_service(bench, broker):
    """One session takes them all, in order, whoever held it before: a shared subscription would not."""
    await leave_session(broker, topic("+", "acks"))
    sender, sent = (await bench.listen(broker.url)).connection, [b"%d" % n for n in range(1200)]
    await asyncio.gather(*(sender.publish(ACKS, payload) for payload in sent))
    ear = await bench.listen(broker.url, **SESSION)
    for payload in sent:
        message = await ear.next()
        assert message.payload == payload
        ear.connection.ack(message)


async def test_the_broker_queues_no_photo_for_a_gateway_that_is_away(bench, broker):
    """So no queue fills, with live or with expired commands, and none is written to the broker's disk."""
    ear = await bench.listen(broker.url, STATUS)
    uplink = bench.connect(broker.url)
    await ear.until(ONLINE)
    uplink.task.cancel()
    await ear.until(OFFLINE)
    await ear.connection.publish(COMMANDS, command(1))
    broker.stop()
    saved = (broker.home / "mosquitto.db").read_bytes()
    assert OFFLINE in saved
    assert b"Test Person" not in saved


async def test_the_largest_template_reaches_the_gateway(bench, broker):
    ear = await online(bench, broker, ControlId())
    await ear.connection.publish(COMMANDS, command(1, PHOTO.ljust(MAX_TEMPLATE, b"\0")))
    assert await result(ear) == {"device": "door", "version": 1, "ok": True}


async def test_after_a_broker_crash_the_gateway_sends_the_acks_that_it_held_and_listens_again(bench, broker):
    terminal, ear = await bench.add(Hikvision()), await bench.listen(broker.url)
    uplink = bench.connect(broker.url)
    await uplink.link.is_up.wait()
    async with terminal.turn:
        await ear.connection.publish(COMMANDS, command(1))
        await eventually(lambda: terminal.open_calls)
        broker.kill()
    await eventually(lambda: terminal.faces and uplink.link.reason)
    # The listener must be there before the gateway is, so the gateway's event loop is kept waiting.
    restart(broker)
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, leave_session(broker, ACKS)).result()
    ear = await bench.listen(broker.url, **SESSION)
    assert (await result(ear))["version"] == 1
    await ear.connection.publish(COMMANDS, command(2, None))
    assert await result(ear) == {"device": "door", "version": 2, "ok": True}


async def test_a_refused_publish_is_an_error_and_one_that_nobody_hears_is_not(bench, broker):
    connection = (await bench.listen(broker.url)).connection
    await connection.publish("nobody/listens", b"")
    with pytest.raises(Refused, match="Not authorized"):
        await connection.publish("$SYS/not/ours", b"")


async def test_what_could_not_be_published_is_not_sent_later(bench, broker):
    lost = (await bench.listen(broker.url)).connection
    restart(broker)
    with pytest.raises(ConnectionError):
        await lost.publish(COMMANDS, b"stale", retain=True)
    ear = await bench.listen(broker.url, COMMANDS)
    await ear.connection.publish(COMMANDS, b"fresh")
    assert await ear.until(b"fresh") == []
    await eventually(lambda: lost._client._thread is None)


@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
async def test_a_message_above_the_brokers_limit_is_refused_and_blocks_no_other(bench, start_broker, limit):
    broker = start_broker(f"{limit} 1000")
    ear, sender = await bench.listen(broker.url, COMMANDS), await bench.listen(broker.url)
    with pytest.raises(TooLarge):
        await sender.connection.publish(COMMANDS, bytes(1001))
    await ear.connection.publish(COMMANDS, b"small")
    assert await ear.until(b"small") == []


async def test_the_brokers_limit_on_messages_in_flight_is_kept(bench, start_broker):
    broker = start_broker("max_inflight_messages 2")
    ear = await bench.listen(broker.url, COMMANDS)
    await asyncio.gather(*(ear.connection.publish(COMMANDS, b"%d" % number) for number in range(100)))
    assert len(await ear.until(b"99")) == 99


async def test_small_packets_are_not_held_back(bench, broker):
    opened = (await bench.listen(broker.url)).connection._client.socket()
    assert opened.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


async def test_unacked_messages_do_not_stop_at_twenty_and_come_again(bench, broker):
    first = await bench.listen(broker.url, ACKS, **SESSION)
    for number in range(30):
        await first.connection.publish(ACKS, b"%d" % number)
    heard = [await first.next() for _ in range(30)]
    for message in heard[:28]:
        first.connection.ack(message)
    await first.connection.subscribe(ACKS, 1)
    second = await bench.listen(broker.url, **SESSION)
    assert await second.until(b"29") == [b"28"]


async def test_an_ack_from_a_lost_session_does_not_match_a_new_message(bench, broker):
    old = await bench.listen(broker.url, ACKS, **SESSION)
    await old.connection.publish(ACKS, b"old")
    stale = await old.next()
    restart(broker)
    new = await bench.listen(broker.url, ACKS, **SESSION)
    await new.connection.publish(ACKS, b"new")
    assert (await new.next()).mid == stale.mid
    old.connection.ack(stale)
    await new.connection.subscribe(ACKS, 1)
    assert await (await bench.listen(broker.url, **SESSION)).until(b"new") == []


async def test_messages_that_are_no_commands_do_not_stop_delivery(bench, broker):
    ear = await online(bench, broker, Hikvision())
    await asyncio.gather(*(ear.connection.publish(COMMANDS, b"\xff") for _ in range(RECEIVE_MAXIMUM + 100)))
    await ear.connection.publish(COMMANDS, command(1))
    assert (await result(ear))["ok"]


async def test_an_exception_over_one_message_does_not_kill_the_connection(bench, broker):
    errors, ear = [], await bench.listen(broker.url, COMMANDS)
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context["exception"]))
    ear.put_nowait = lambda _: 1 / 0
    await ear.connection.publish(COMMANDS, b"first")
    await eventually(lambda: errors)
    del ear.put_nowait
    await ear.connection.publish(COMMANDS, b"second")
    assert await ear.until(b"second") == []


async def test_the_heartbeat_finds_a_link_that_only_looks_alive(bench, broker, monkeypatch):
    link = bench.connect(broker.url, heartbeat=0.1).link
    await link.is_up.wait()
    monkeypatch.setattr("retoma.mqtt.REPLY_TIMEOUT", 0.2)
    broker.freeze()
    await eventually(lambda: link.reason)
    monkeypatch.setattr("retoma.mqtt.REPLY_TIMEOUT", 30)
    broker.thaw()
    await eventually(link.is_up.is_set)


async def test_two_gateways_with_one_id_back_off_and_say_why(bench, broker, monkeypatch):
    monkeypatch.setattr("retoma_gateway.uplink.FIRST_PAUSE", 0.02)
    twins = [bench.connect(broker.url), bench.connect(broker.url)]
    await eventually(lambda: any("a second gateway" in (twin.link.reason or "") for twin in twins))


async def test_the_will_of_a_dead_connection_does_not_follow_the_new_status(bench, broker):
    ear, dead = await bench.listen(broker.url, STATUS), Ear("gateway-gw1").connection
    dead.leave_will(STATUS, OFFLINE)
    async with dead.opened(broker.url):
        bench.connect(broker.url)
        assert await ear.until(ONLINE) == [OFFLINE]
    assert (await (await bench.listen(broker.url, STATUS)).next()).payload == ONLINE


async def test_a_stored_online_that_outlives_its_gateway_lapses(bench, start_broker):
    broker = start_broker("autosave_on_changes true", "autosave_interval 1")
    uplink, saved = bench.connect(broker.url), broker.home / "mosquitto.db"
    await eventually(lambda: saved.exists() and ONLINE in saved.read_bytes())
    restart(broker)
    uplink.task.cancel()
    message, presence = await (await bench.listen(broker.url, STATUS)).next(), Presence()
    presence.hear("gw1", Status.model_validate_json(message.payload), message.retain, now=0)
    assert [presence.of("gw1", Gateway(), now)[0] for now in (179, 181)] == [True, False]
