"""Who owns a partition, as the log itself records it. These go to one partition and have no key."""

from typing import Literal

from retoma_schemas.base import Count, Event, Name


class PartitionClaimed(Event):
    """From here on only this worker's claims count, unless a higher epoch came before."""

    type: Literal["PartitionClaimed"] = "PartitionClaimed"
    worker: Name
    epoch: Count


class PartitionReleased(Event):
    """The worker starts nothing more. It repeats this while it has work in `finishing`."""

    type: Literal["PartitionReleased"] = "PartitionReleased"
    worker: Name
    finishing: list[str]
