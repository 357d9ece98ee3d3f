"""Makes a process of each notification that a webhook wants.

Every reception does this, with no leader: a delivery's idempotency key admits only the first of its copies.
"""

import asyncio
import contextlib
import sys
import time
from collections.abc import Collection, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from asyncpg import Record
from confluent_kafka import KafkaException, Message, TopicPartition
from pydantic import ValidationError

from retoma.database import persevere, queries
from retoma.definition import checked_label
from retoma.errors import SetupError
from retoma.reader import Reader
from retoma.service import Service
from retoma.set_aside import Unreadable, set_aside
from retoma.settings import load
from retoma.topics import TIMEOUT
from retoma.webhooks import Heading, Webhook, WebhookSettings, document_of
from retoma_reception.intake import Intake, Submission
from retoma_reception.problems import Problem
from retoma_schemas.base import explain
from retoma_schemas.processes import WEBHOOK

SQL = queries("retoma_reception", "webhooks.sql")
SAVE_EVERY = 1
# A reader does not notice a topic that was made anew, or a new partition.
# So one that has been idle for this long is replaced.
MAX_IDLE = 30

# A webhook's name, and a partition of the topic.
Place = tuple[str, int]


def jobs(service: Service, process_types: Collection[str]) -> list[Coroutine[Any, Any, NoReturn]]:
    webhooks = load(WebhookSettings).webhooks
    for name, webhook in webhooks.items():
        if unknown := set(webhook.process_types or ()).difference(process_types):
            raise SetupError(f"RETOMA_WEBHOOKS: {name!r} names {min(unknown)!r}, which is not in RETOMA_APP.")
    if not webhooks:
        return []
    # With no limit on the backlog, which one dead address would use up for all.
    intake = Intake(service, sys.maxsize)
    return [intake.commit(), Relay(service, webhooks, intake).run()]


class Outgoing(NamedTuple):
    key: str
    document: bytes
    labels: Sequence[tuple[str, str]]

    def submission(self) -> Submission:
        submission = Submission.of(WEBHOOK, self.key, self.document)
        submission.labels = self.labels
        return submission


class TimedReader(Reader):
    """Positions are the times of records and not their offsets, which mean nothing once the topic has been
    made anew. The first record as late as one that was relayed cannot come after it, so none is skipped.
    """

    async def offsets(self, since: Mapping[str, int], relayed: Mapping[Place, int]) -> dict[Place, int]:
        while True:
            with contextlib.suppress(KafkaException):
                return await asyncio.wrap_future(self._thread.submit(self._look_up, since, relayed))
            await asyncio.sleep(0.25)

    def _look_up(self, since: Mapping[str, int], relayed: Mapping[Place, int]) -> dict[Place, int]:
        consumer, offsets = self._consumer, {}
        topic = consumer.list_topics(self.topic, TIMEOUT).topics[self.topic]
        if topic.error:
            raise KafkaException(topic.error)
        for number in topic.partitions:
            # The end is asked for first, or a record that came between the two answers would be missed.
            _, end = consumer.get_watermark_offsets(TopicPartition(self.topic, number), TIMEOUT)
            for name in since:
                asked = TopicPartition(self.topic, number, relayed.get((name, number), since[name]))
                (found,) = consumer.offsets_for_times([asked], TIMEOUT)
                if found.error:
                    raise KafkaException(found.error)
                offsets[name, number] = found.offset if found.offset >= 0 else end
        return offsets


class Relay:
    def __init__(self, service: Service, webhooks: Mapping[str, Webhook], intake: Intake) -> None:
        self._service, self._webhooks, self._intake = service, webhooks, intake
        self._started_at = int(time.time() * 1000)
        # Where a webhook begins, for as long as reading has not come that far.
        self._ahead: dict[Place, int] = {}

    async def run(self) -> NoReturn:
        await self._service.postgres.is_up.wait()
        db, names = self._service.db, list(self._webhooks)
        await persevere(lambda: db.execute(SQL["register"], names, self._started_at))
        while True:
            await self._service.connected()
            await self._read_from(await persevere(lambda: db.fetch(SQL["positions"], names)))

    async def _read_from(self, rows: Sequence[Record]) -> None:
        settings = self._service.settings
        topic = settings.topic("notifications")
        async with TimedReader(settings, topic, **{"auto.offset.reset": "earliest"}) as reader:
            offsets = await reader.offsets(
                {row["name"]: row["since"] for row in rows},
                {(row["name"], row["partition"]): row["relayed"] for row in rows},
            )
            first = {n: min(offsets[name, n] for name in self._webhooks) for _, n in offsets}
            self._ahead = {(name, n): offset for (name, n), offset in offsets.items() if offset > first[n]}
            reader.assign(first)
            await self._follow(reader)

    async def _follow(self, reader: Reader) -> None:
        unsaved: dict[Place, int] = {}
        saved_at = time.monotonic()
        while unsaved or time.monotonic() - saved_at < MAX_IDLE:
            records = [(record, self._yet_to_see(record)) for record in await reader.read()]
            await self._relay(records)
            for record, names in records:
                unsaved |= {(name, record.partition() or 0): record.timestamp()[1] for name in names}
            if unsaved and time.monotonic() - saved_at > SAVE_EVERY:
                columns = zip(*((*place, at) for place, at in sorted(unsaved.items())), strict=True)
                await persevere(partial(self._service.db.execute, SQL["advance"], *columns))
                unsaved, saved_at = {}, time.monotonic()

    def _yet_to_see(self, record: Message) -> list[str]:
        number, following = record.partition() or 0, (record.offset() or 0) + 1
        names = [name for name in self._webhooks if self._ahead.get((name, number), 0) < following]
        self._ahead = {
            (name, n): at for (name, n), at in self._ahead.items() if n != number or at > following
        }
        return names

    async def _relay(self, records: Sequence[tuple[Message, list[str]]]) -> None:
        deliveries, unreadable = [], []
        for record, names in records:
            try:
                deliveries += self._deliveries(record, names)
            except ValueError as error:
                reason = explain(error) if isinstance(error, ValidationError) else str(error)
                place = f"{record.partition()}/{record.offset()}"
                unreadable.append(Unreadable(record.topic() or "", place, reason, record.value() or b""))
        if unreadable:
            await persevere(lambda: set_aside(self._service.db, "kafka", unreadable))
        while deliveries:
            # New ids for each try: the last may still be queued, and a commit takes an id only once.
            submissions = [delivery.submission() for delivery in deliveries]
            with contextlib.suppress(Problem):
                await self._intake.store(submissions)
                return
            await asyncio.sleep(0.25)

    def _deliveries(self, record: Message, names: Sequence[str]) -> list[Outgoing]:
        value, made = record.value() or b"", []
        heading = Heading.model_validate_json(value)
        for name in names:
            if self._webhooks[name].wants(heading):
                document = document_of(name, heading, value)
                labels = [
                    ("webhook", name),
                    ("webhook_id", heading.message_id),
                    checked_label("about", (record.key() or b"").decode(errors="replace")),
                ]
                made.append(Outgoing(f"{name}:{heading.message_id}", document, labels))
        return made
