"""Process ids: UUIDv7, so that they sort by time."""

from confluent_kafka import murmur2
from uuid_utils import uuid7

RUN = 32


def any_id() -> str:
    """For the lines of a batch, which should spread over all processors however few they are."""
    return str(uuid7())


class Ids:
    """Draws ids for single submits, so that those of one commit fall in few partitions, which take turns.

    Kafka spends a request and a flush on each partition that an append touches. If `partitions` is not the
    topic's true count, only that saving is lost.
    """

    def __init__(self, partitions: int) -> None:
        self._partitions, self._partition, self._left = partitions, 0, RUN

    def draw(self) -> str:
        if not self._left:
            self.turn()
        self._left -= 1
        # With very many partitions the search would cost more than it saves.
        for _ in range(RUN):
            if murmur2((drawn := any_id()).encode(), self._partitions) == self._partition:
                break
        return drawn

    def turn(self) -> None:
        self._partition, self._left = (self._partition + 1) % self._partitions, RUN
