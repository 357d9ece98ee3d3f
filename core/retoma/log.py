"""Appending to Kafka from the event loop."""

import asyncio
import contextlib
from typing import Any, NoReturn

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from retoma.settings import Settings
from retoma_schemas.base import Event

# Twice the largest document or result, as JSON escapes it, and room for the rest of the event.
MAX_RECORD = 2 * 2**20 + 2**16
MAX_BATCH = MAX_RECORD + 2**16
BY_KEY = -1


def client_config(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap.servers": settings.kafka,
        "reconnect.backoff.max.ms": 500,
        # librdkafka would repeat each failed connection on stderr; services say it once.
        "log_level": 0,
    }


class Log:
    def __init__(self, settings: Settings) -> None:
        self._producer = Producer(
            client_config(settings)
            | {
                "enable.idempotence": True,
                "partitioner": "murmur2_random",
                "linger.ms": 0,
                "message.max.bytes": MAX_BATCH,
                "message.timeout.ms": 30_000,
                "queue.buffering.max.kbytes": 32 * 1024,
                "error_cb": self._on_error,
            }
        )
        self._fatal: KafkaError | None = None

    def append(self, topic: str, event: Event, partition: int = BY_KEY) -> None:
        """Appends with no receipt, for a caller that will notice if the event never comes."""
        self.append_encoded(topic, event.key, event.encode(), partition)

    def append_encoded(self, topic: str, key: str | None, value: bytes, partition: int = BY_KEY) -> None:
        with contextlib.suppress(BufferError):
            self._producer.produce(topic, value, key, partition)

    def batch(self) -> "Batch":
        return Batch(self._producer)

    async def confirm(self, topic: str, event: Event, partition: int = BY_KEY) -> dict[int, int]:
        """Appends, again if need be, until Kafka has the event. Returns as `Batch.confirmed` does."""
        batch = self.batch()
        batch.append(topic, event, partition)
        return await batch.confirmed()

    async def tend(self) -> NoReturn:
        """A producer that is not polled fills up and stalls."""
        while not self._fatal:
            self._producer.poll(0)
            await asyncio.sleep(0.1)
        raise KafkaException(self._fatal)

    def close(self) -> None:
        self._producer.flush(1)

    def _on_error(self, error: KafkaError) -> None:
        if error.fatal():
            self._fatal = error


class Batch:
    """Events that are on their way, and whose arrival someone will wait for."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._in_flight = 0
        self._failed: list[tuple[str, str | bytes | None, bytes | None, int]] = []
        self._ends: dict[int, int] = {}

    def append(self, topic: str, event: Event, partition: int = BY_KEY) -> None:
        self.append_encoded(topic, event.key, event.encode(), partition)

    def append_encoded(
        self, topic: str, key: str | bytes | None, value: bytes | None, partition: int = BY_KEY
    ) -> None:
        try:
            self._producer.produce(topic, value, key, partition, self._on_delivery)
            self._in_flight += 1
        except BufferError:
            self._failed.append((topic, key, value, partition))

    async def confirmed(self) -> dict[int, int]:
        """Waits until Kafka has them all. For each partition, gives the offset after the last of them."""
        pause = 0.002
        while True:
            self._producer.poll(0)
            if not self._in_flight and not self._failed:
                return self._ends
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.1)
            failed, self._failed = self._failed, []
            for record in failed:
                self.append_encoded(*record)

    def _on_delivery(self, error: KafkaError | None, record: Message) -> None:
        self._in_flight -= 1
        partition = record.partition()
        if error or partition is None:
            self._failed.append(
                (
                    record.topic() or "",
                    record.key(),
                    record.value(),
                    BY_KEY if partition is None else partition,
                )
            )
        else:
            self._ends[partition] = max(self._ends.get(partition, 0), (record.offset() or 0) + 1)
