"""Reading Kafka from the event loop, a batch at a time."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from retoma.errors import LostEvents, SetupError
from retoma.log import client_config
from retoma.settings import Settings

BATCH = 1000
SESSION_TIMEOUT = 6


class Refused(SetupError):
    """Kafka will serve this consumer no more."""


class Reader:
    """Calls on a consumer are serialised, so one thread makes them all."""

    def __init__(self, settings: Settings, topic: str, **config: Any) -> None:
        self.topic = topic
        self._thread = ThreadPoolExecutor(1, "kafka-reader")
        self._consumer = Consumer(
            client_config(settings)
            | {
                # The client needs a group's name even where it joins none.
                "group.id": topic,
                # Positions are kept in PostgreSQL, with the rows that they lead to.
                "enable.auto.commit": False,
                "enable.auto.offset.store": False,
                "auto.offset.reset": "error",
                "fetch.wait.max.ms": 100,
                "fetch.queue.backoff.ms": 5,
                "fetch.error.backoff.ms": 100,
                "fetch.max.bytes": 4 * 2**20,
                "queued.max.messages.kbytes": 8 * 1024,
                "queued.min.messages": 4 * BATCH,
            }
            | config
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._consumer.assign([TopicPartition(self.topic, *place) for place in offsets.items()])

    def read(self) -> Awaitable[list[Message]]:
        """What has arrived, or nothing after a short wait."""
        return asyncio.wrap_future(self._thread.submit(self._poll))

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._consumer.close))
        self._thread.shutdown()

    def _poll(self) -> list[Message]:
        # consume() waits out its whole time-out unless the batch fills.
        first = self._consumer.poll(0.2)
        if first is None:
            return []
        return [record for record in (first, *self._consumer.consume(BATCH, 0)) if self._is_record(record)]

    def _is_record(self, record: Message) -> bool:
        error = record.error()
        if error is None:
            return True
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise LostEvents(self.topic, record.partition())
        if error.fatal() or error.code() == KafkaError._FATAL:
            raise Refused(f"Kafka refuses this reader of {self.topic}: {error.str()}")
        return False


class GroupReader(Reader):
    """A member of a consumer group. Its two callbacks run on the event loop, during a `read` or `close`."""

    def __init__(
        self,
        settings: Settings,
        topic: str,
        on_assign: Callable[[list[int]], Coroutine[Any, Any, Mapping[int, int]]],
        on_revoke: Callable[[list[int], bool], Coroutine[Any, Any, None]],
    ) -> None:
        membership: dict[str, Any] = {
            "group.protocol": "classic",
            # Not cooperative: that moves a partition in two rounds, and if a named member restarts
            # between them, Kafka never holds the second and the partition is left to nobody.
            "partition.assignment.strategy": "roundrobin",
            "session.timeout.ms": SESSION_TIMEOUT * 1000,
            "heartbeat.interval.ms": 500,
        }
        if settings.instance_id:
            membership["group.instance.id"] = settings.instance_id
        super().__init__(settings, topic, **membership)
        loop = asyncio.get_running_loop()
        self._assigning: Future[Mapping[int, int]] | None = None
        self._closing = False

        def assigned(_: Consumer, partitions: list[TopicPartition]) -> None:
            if not self._closing:
                self._assigning = asyncio.run_coroutine_threadsafe(
                    on_assign([p.partition for p in partitions]), loop
                )
                with contextlib.suppress(CancelledError):
                    self.assign(self._assigning.result())

        def revoked(partitions: list[TopicPartition], lost: bool) -> None:
            asyncio.run_coroutine_threadsafe(
                on_revoke([p.partition for p in partitions], lost), loop
            ).result()

        def join() -> None:
            # A broker that has just started refuses a join while it loads its groups, and the client
            # then waits 3 s. It repeats this query much sooner, so the answer tells when to join.
            with contextlib.suppress(KafkaException):
                self._consumer.committed([TopicPartition(topic, 0)], timeout=2)
            self._consumer.subscribe(
                [topic],
                on_assign=assigned,
                on_revoke=lambda _, partitions: revoked(partitions, False),
                on_lost=lambda _, partitions: revoked(partitions, True),
            )

        self._joining = self._thread.submit(join)

    def _poll(self) -> list[Message]:
        self._joining.result()
        return super()._poll()

    async def close(self) -> None:
        # An assignment may be waiting for PostgreSQL, on the thread that has to close the consumer.
        self._closing = True
        if self._assigning:
            self._assigning.cancel()
        await super().close()
