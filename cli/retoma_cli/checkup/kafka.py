"""Kafka: whether it keeps every event, and whether anything reads them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType

from retoma.kafka_access import check_access
from retoma.log import client_config
from retoma.reader import SESSION_TIMEOUT
from retoma.settings import Settings, load
from retoma.topics import LOGS, RETENTION_MS, VITAL, fault_in_config, fault_in_identity
from retoma_cli.checkup.findings import Finding, fail, ok, warn
from retoma_cli.checkup.postgres import Logs
from retoma_cli.server_settings import KafkaSettings
from retoma_cli.terminal import counted

TIMEOUT = 5
OWNERS = {"processes": "processor", "pendencies": "pendency"}
# Events. A busy owner's tables are up to a second behind.
MAX_LAG = 50_000


@dataclass
class Topic:
    name: str
    config: Mapping[str, str]
    # For each partition: how many copies it should have, and how many of them are in step.
    copies: list[tuple[int, int]]
    leaderless: int


async def check(tables: Awaitable[Logs]) -> AsyncIterator[Finding]:
    settings = load(KafkaSettings)
    admin = AdminClient(client_config(settings))
    try:
        await asyncio.to_thread(check_access, settings)
        cluster = await asyncio.to_thread(admin.list_topics, timeout=TIMEOUT)
        yield ok(f"{settings.kafka} answers, with {counted(len(cluster.brokers), 'broker')}.")
        # The positions are read before the ends of the logs, so a position past an end means a loss.
        for finding in await asyncio.to_thread(list, _examine(settings, admin, cluster, await tables)):
            yield finding
    except KafkaException as error:
        yield fail(
            f"Cannot use {settings.kafka}: {error.args[0].str()}",
            "Check the brokers, RETOMA_KAFKA, and that this machine reaches their advertised.listeners.",
        )


def _examine(settings: Settings, admin: AdminClient, cluster: Any, logs: Logs) -> Iterator[Finding]:
    for broker in cluster.brokers:
        yield from judge_broker(broker, _config(admin, ResourceType.BROKER, str(broker)))
    if missing := [name for name in map(settings.topic, RETENTION_MS) if name not in cluster.topics]:
        yield fail(
            f"Topics are missing: {', '.join(missing)}.",
            "Check RETOMA_TOPIC_PREFIX, or run `retoma migrate`.",
        )
    for short in VITAL:
        if (name := settings.topic(short)) in missing:
            continue
        described = admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT)[name].result()
        copies = [(len(partition.replicas), len(partition.isr)) for partition in described.partitions]
        leaderless = sum(partition.leader < 0 for partition in cluster.topics[name].partitions.values())
        topic = Topic(name, _config(admin, ResourceType.TOPIC, name), copies, leaderless)
        yield from judge_topic(topic, len(cluster.brokers), short in LOGS)
        if short not in LOGS or leaderless:
            continue
        if logs.pins and (fault := fault_in_identity(described, logs.pins.get(short))):
            yield fail(f"{name} {fault}.", "The services refuse to start on it.")
            continue
        starts, ends = (
            _offsets(admin, name, len(copies), at) for at in (OffsetSpec.earliest, OffsetSpec.latest)
        )
        positions = {number: offset for (of, number), offset in logs.positions.items() if of == short}
        yield from judge_log(name, starts, ends, positions)
        group = admin.describe_consumer_groups([name], request_timeout=TIMEOUT)[name].result()
        if group.members:
            yield ok(f"{name} is read by {counted(len(group.members), 'copy', 'copies')} of {OWNERS[short]}.")
        else:
            yield warn(f"Nothing reads {name}, so its work waits.", f"Start `retoma run {OWNERS[short]}`.")


def _config(admin: AdminClient, kind: ResourceType, name: str) -> dict[str, str]:
    (described,) = admin.describe_configs([ConfigResource(kind, name)], request_timeout=TIMEOUT).values()
    return {key: entry.value for key, entry in described.result().items()}


def _offsets(admin: AdminClient, topic: str, partitions: int, which: Any) -> list[int]:
    asked = {TopicPartition(topic, number): which() for number in range(partitions)}
    found = admin.list_offsets(asked, request_timeout=TIMEOUT)
    return [found[partition].result().offset for partition in asked]


def judge_broker(broker: int, config: Mapping[str, str]) -> Iterator[Finding]:
    if config.get("auto.create.topics.enable") == "true":
        yield warn(
            f"Broker {broker} creates any topic that is written to, with defaults that expire events.",
            "Set auto.create.topics.enable=false.",
        )
    if int(config.get("group.min.session.timeout.ms") or 0) > SESSION_TIMEOUT * 1000:
        yield fail(
            f"Broker {broker} refuses the services' session time-out of {SESSION_TIMEOUT} s.",
            f"Set group.min.session.timeout.ms to {SESSION_TIMEOUT * 1000} or less.",
        )


def judge_topic(topic: Topic, brokers: int, for_ever: bool) -> list[Finding]:
    name, config, found = topic.name, topic.config, []
    replicas, needed = min(wanted for wanted, _ in topic.copies), int(config["min.insync.replicas"])
    if fault := fault_in_config(config, replicas, for_ever):
        found.append(fail(f"{name} {fault}.", "The services refuse to start until then."))
    if replicas > 1 and config["unclean.leader.election.enable"] == "true":
        text = f"{name} can lose confirmed events, as a copy that is behind may become the leader."
        found.append(fail(text, "Set unclean.leader.election.enable=false."))
    # Kafka never asks for more copies than a partition has.
    stalled = sum(in_step < min(needed, wanted) for wanted, in_step in topic.copies)
    if stalled := max(stalled, topic.leaderless):
        text = f"{name} takes no writes on {counted(stalled, 'partition')}, for want of copies in step."
        found.append(fail(text, "Start the brokers that are down."))
    elif behind := sum(in_step < wanted for wanted, in_step in topic.copies):
        found.append(
            warn(
                f"{name} lacks a copy of {counted(behind, 'partition')}.", "Start the brokers that are down."
            )
        )
    if replicas < min(brokers, 3):
        text = f"{name} has {counted(replicas, 'copy', 'copies')}, on a cluster of {brokers} brokers."
        found.append(warn(text, f"Reassign its partitions to {min(brokers, 3)} replicas."))
    elif replicas > 1 and needed >= replicas:
        text = f"{name} stops taking writes when any one broker is down."
        found.append(warn(text, "Give it 3 replicas and min.insync.replicas=2."))
    kept = (
        "flushes each write"
        if config["flush.messages"] == "1"
        else f"writes to {needed} of {replicas} copies"
    )
    return found or [ok(f"{name} {kept}{', and keeps events for ever' if for_ever else ''}.")]


def judge_log(
    name: str, starts: list[int], ends: list[int], positions: Mapping[int, int]
) -> Iterator[Finding]:
    if deleted := sum(starts):
        yield fail(
            f"Kafka has deleted the oldest {counted(deleted, 'event')} of {name}.",
            "Restore Kafka. The tables cannot be rebuilt without them, so keep backups of PostgreSQL.",
        )
    if any(offset > ends[number] for number, offset in positions.items()):
        yield fail(
            f"{name} has lost events that the tables were built from.",
            "Restore Kafka, or run `retoma rebuild --accept-loss` to have lost steps run again.",
        )
    elif (lag := sum(ends[number] - offset for number, offset in positions.items())) > MAX_LAG:
        yield warn(
            f"The tables are {lag:,} events behind {name}.", "If this does not fall, read its service's log."
        )
