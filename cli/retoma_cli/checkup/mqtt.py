"""The MQTT broker, as far as it tells a client about itself."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Iterator
from urllib.parse import urlsplit

from paho.mqtt.client import MQTTMessage

from retoma.mqtt import Connection, Refused, broker_at
from retoma.settings import load
from retoma_cli.checkup.findings import Finding, fail, is_local, ok, warn
from retoma_cli.server_settings import MqttSettings
from retoma_schemas.mqtt import MAX_TEMPLATE, topic

VERSION, DROPPED = "$SYS/broker/version", "$SYS/broker/publish/messages/dropped"
# The release that mended the order of delivery after expired messages, and Debian 12's backport.
MENDED, RECOMMENDED = (2, 0, 15), "2.0.21"
# Bytes: the largest template as base64, and room for a thousand targets.
LARGEST_COMMAND = MAX_TEMPLATE * 4 // 3 + 2**17
# No gateway can have this id.
PROBE = topic("~doctor", "commands")
# Seconds. A subscription that the ACL filters is granted all the same, and then stays silent.
SILENCE = 2


async def check() -> AsyncIterator[Finding]:
    url = load(MqttSettings).mqtt_url.get_secret_value()
    broker, told, complete = broker_at(url), dict[str, str](), asyncio.Event()

    def hear(_: Connection, message: MQTTMessage) -> None:
        told[message.topic] = message.payload.decode(errors="replace")
        if told.keys() >= {VERSION, DROPPED}:
            complete.set()

    connection = Connection("", hear)
    try:
        async with connection.opened(url):
            yield ok(f"{broker.host}:{broker.port} answers{', over TLS' if broker.tls else ''}.")
            try:
                await connection.publish(PROBE, b"", expiry=1)
            except Refused as error:
                yield fail(
                    f"This account may not send commands: {error}.",
                    "Let it write retoma/gateways/+/commands.",
                )
            with contextlib.suppress(TimeoutError, ConnectionRefusedError):
                await connection.subscribe(VERSION, 0)
                await connection.subscribe(DROPPED, 0)
                await asyncio.wait_for(complete.wait(), SILENCE)
    except OSError as error:
        yield fail(
            f"Cannot use {broker.host}:{broker.port}: {error}", "Check the broker, and RETOMA_MQTT_URL."
        )
        return
    for finding in judge(told.get(VERSION), told.get(DROPPED), connection.max_packet):
        yield finding
    if not broker.tls and not is_local(broker.host):
        yield warn("The password, names and photos cross the network in clear.", "Use mqtts://.")
    if await _admits_anyone(url):
        yield fail(
            "It admits clients with no password, who may read photos and forge acks.",
            "Set allow_anonymous false, and give each gateway an account with `retoma gateway add`.",
        )
    else:
        yield ok("It refuses clients with no password.")


async def _admits_anyone(url: str) -> bool:
    parts = urlsplit(url)
    try:
        async with Connection("", lambda *_: None).opened(
            parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        ):
            return True
    except ConnectionError:
        return False


def judge(version: str | None, dropped: str | None, max_packet: int) -> Iterator[Finding]:
    upgrade = f"Use Mosquitto {RECOMMENDED} or newer (on Debian 12, from bookworm-backports)."
    if version is None:
        yield warn(
            "It does not tell its version. Mosquitto 2.0.11 can deliver messages out of order.",
            f"Let this account read $SYS/#. {upgrade}",
        )
    elif (number := re.match(r"mosquitto version (\d+)\.(\d+)\.(\d+)", version)) and tuple(
        map(int, number.groups())
    ) < MENDED:
        yield warn(
            f"Mosquitto {'.'.join(number.groups())} can deliver messages late and out of order. "
            "Gateways ignore an old command, but a removal can be held up.",
            upgrade,
        )
    else:
        yield ok(f"It is {version}.")
    if dropped and dropped != "0":
        yield warn(
            f"It has dropped {dropped} messages since it started, and tells no sender when it does.",
            "Raise max_queued_messages. Retoma sends again whatever is not confirmed.",
        )
    if max_packet < LARGEST_COMMAND:
        yield warn(
            f"It takes packets of {max_packet:,} bytes, and the largest template needs {LARGEST_COMMAND:,}.",
            f"Set max_packet_size to {LARGEST_COMMAND} or more.",
        )
