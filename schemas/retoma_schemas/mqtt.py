"""What Retoma and the gateways say to each other. Readers ignore fields that they do not know."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, StrictBool

from retoma_schemas.base import Moment, Text, as_text
from retoma_schemas.pendencies import MAX_DEVICES, Action, Heartbeat, Id, Target

# As base64, this still fits the 2,000,000 bytes that Mosquitto 2.1 allows a packet by default.
MAX_TEMPLATE = 2**20
# Seconds for which a command is valid, by default.
EXPIRY = 300

Channel = Literal["commands", "acks", "status"]


def topic(gateway: str, channel: Channel) -> str:
    return f"retoma/gateways/{gateway}/{channel}"


def gateway_of(topic: str) -> str:
    return topic.split("/")[2]


def _storable(value: Any) -> Any:
    return as_text(str(value)) if isinstance(value, str | int) else value


class Message(BaseModel):
    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)


class Person(BaseModel):
    id: Id
    name: str | None = None


class Command(Message):
    """A removal has no name and no `data`."""

    schema_version: Literal[1] = 1
    action: Action
    kind: Id
    person: Person
    # The template, in base64.
    data: str | None = None
    targets: list[Target]
    expires_at: Moment


class DeviceError(BaseModel):
    """Terminals write these, so odd characters are spelled out rather than cost the whole ack."""

    code: Annotated[Text, BeforeValidator(_storable), Field(max_length=128)] = "unknown"
    message: Annotated[Text | None, BeforeValidator(_storable)] = None


class DeviceResult(Target):
    ok: StrictBool
    error: DeviceError | None = None


class Acks(Message):
    person: Id
    kind: Id
    results: Annotated[list[DeviceResult], Field(max_length=MAX_DEVICES, fail_fast=True)]


class Status(Message):
    online: StrictBool
    heartbeat: Heartbeat | None = None
