"""Who owns a partition, as the log itself records it. These go to one partition and have no key."""

from typing import Annotated, Literal

from pydantic import Field

from retoma_schemas.base import Event, Name


class PartitionClaimed(Event):
    """From here on only this worker's claims count, unless a higher epoch came before."""

    type: Literal["PartitionClaimed"] = "PartitionClaimed"
    worker: Name
    epoch: Annotated[int, Field(ge=0, lt=2**62)]


class PartitionReleased(Event):
    """The worker starts nothing more. It repeats this while it has work in `finishing`."""

    type: Literal["PartitionReleased"] = "PartitionReleased"
    worker: Name
    finishing: list[str]
