"""Writes asyncapi.json and json/*.json from the models: `python schemas/generate.py`."""

import json
import tomllib
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from retoma_schemas import destinations, mqtt, ownership, pendencies, processes

HERE = Path(__file__).parent
# Anything but the ASCII that is no letter, digit or one of . _ : -
NAME_CHARACTER = r"[^\x00-\x2c\x2f\x3b-\x40\x5b-\x5e\x60\x7b-\x7f]"
OWNERSHIP = (ownership.PartitionClaimed, ownership.PartitionReleased)


class Channel(NamedTuple):
    server: str
    description: str
    models: tuple[type[BaseModel], ...]
    # What Retoma does on it.
    actions: tuple[str, ...] = ("send", "receive")


CHANNELS = {
    "processes": Channel(
        "kafka",
        "The log of processes, keyed by process id. It also holds events that were refused.",
        (*get_args(processes.AnyProcessEvent), *OWNERSHIP),
    ),
    "pendencies": Channel(
        "kafka",
        "The log of deliveries, keyed by gateway; PersonErased by person. It also holds refused events.",
        (*get_args(pendencies.AnyPendencyEvent), *OWNERSHIP),
    ),
    "notifications": Channel(
        "kafka",
        "Accepted outcomes, for outside programs. One may come twice, with the same id.",
        (
            processes.ProcessNotification,
            pendencies.PendencyNotification,
            pendencies.DeviceNotification,
            pendencies.DeletionNotification,
            destinations.DestinationNotification,
        ),
    ),
    "tallies": Channel("kafka", "How calls ended, keyed by destination.", (destinations.DestinationTally,)),
    "commands": Channel("mqtt", "Enrolments and removals, to a gateway.", (mqtt.Command,), ("send",)),
    "acks": Channel("mqtt", "What a gateway's devices did.", (mqtt.Acks,), ("receive",)),
    "status": Channel("mqtt", "Whether a gateway is online. Retained.", (mqtt.Status,), ("receive",)),
}


class Portable(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        # To pydantic \w is any letter, and to JSON Schema only an ASCII one.
        made = super().str_schema(schema)
        if "pattern" in made:
            made["pattern"] = made["pattern"].replace(r"[\w.:-]", NAME_CHARACTER)
        return made

    def field_is_required(self, field: Any, total: bool) -> bool:
        # An event's type has a default for the code that makes it, but no reader can do without it.
        default = field["schema"].get("default")
        is_type = isinstance(default, str) and field["schema"]["schema"].get("expected") == [default]
        return is_type or super().field_is_required(field, total)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def definitions(models: tuple[type[BaseModel], ...], place: str) -> Any:
    _, schema = models_json_schema(
        [(model, "validation") for model in models],
        ref_template=f"#/{place}/{{model}}",
        schema_generator=Portable,
    )
    return schema["$defs"]


def ref(*path: str) -> dict[str, str]:
    return {"$ref": "/".join(("#", *path))}


def json_schema(name: str, channel: Channel) -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": name,
        "description": channel.description,
        "oneOf": [ref("$defs", model.__name__) for model in channel.models],
        "$defs": definitions(channel.models, "$defs"),
    }


def described(name: str, channel: Channel) -> dict[str, Any]:
    address, parameters = {
        "kafka": (
            f"{{prefix}}.{name}",
            {"prefix": {"description": "RETOMA_TOPIC_PREFIX", "default": "retoma"}},
        ),
        "mqtt": (f"retoma/gateways/{{gateway}}/{name}", {"gateway": {"description": "The gateway's id"}}),
    }[channel.server]
    return {
        "address": address,
        "description": channel.description,
        "servers": [ref("servers", channel.server)],
        "parameters": parameters,
        "messages": {
            model.__name__: {"payload": ref("components/schemas", model.__name__)} for model in channel.models
        },
    }


def asyncapi() -> dict[str, Any]:
    project = tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]
    models = tuple(model for channel in CHANNELS.values() for model in channel.models)
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Retoma", "version": project["version"], "description": project["description"]},
        "defaultContentType": "application/json",
        "servers": {
            "kafka": {"host": "localhost:9092", "protocol": "kafka", "description": "RETOMA_KAFKA"},
            "mqtt": {"host": "localhost:1883", "protocol": "mqtt", "description": "RETOMA_MQTT_URL"},
        },
        "channels": {name: described(name, channel) for name, channel in CHANNELS.items()},
        "operations": {
            f"{action}_{name}": {"action": action, "channel": ref("channels", name)}
            | ({"bindings": {"mqtt": {"qos": 1}}} if channel.server == "mqtt" else {})
            for name, channel in CHANNELS.items()
            for action in channel.actions
        },
        "components": {"schemas": definitions(models, "components/schemas")},
    }


def files() -> dict[Path, str]:
    documents = {f"json/{name}.json": json_schema(name, channel) for name, channel in CHANNELS.items()}
    documents["asyncapi.json"] = asyncapi()
    return {HERE / name: json.dumps(document, indent=1) + "\n" for name, document in documents.items()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
