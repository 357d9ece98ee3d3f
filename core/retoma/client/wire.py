"""Requests and replies as bytes, apart from any connection."""

import json
import os
import re
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from retoma.client.errors import BadArgument

# Seconds that reception may take to steer every match of a filter, of which there may be millions.
BULK_TAKES = 900
# HTTP drops the spaces around a header, so that " a" would be another key in a batch than alone.
_KEY = re.compile(r"(?! )[^\x00-\x1f\x7f\ud800-\udfff]{1,255}(?<! )")


@dataclass(slots=True)
class Request:
    method: str
    path: str
    body: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    # Seconds that reception may rightly take, beyond the client's time-out.
    takes: float = 0
    # False if carrying it out twice would differ from carrying it out once.
    repeatable: bool = True


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str | None = None


class NoReply(Exception):
    """The connection failed, perhaps after the request went out."""


class NotSent(NoReply):
    pass


class Untrusted(NotSent):
    """The server's certificate was refused, which no retry mends."""


def path(*segments: str, **query: object) -> str:
    """A filter that is None is left out."""
    for segment in segments:
        # Reception decodes a path before it routes it, so even an escaped slash would lead to another call.
        if not segment or "/" in segment:
            raise BadArgument(f"{segment!r} cannot be an id or a name: it is empty or has a slash.")
    text = "/v1/" + "/".join([quote(segment, "", errors="backslashreplace") for segment in segments])
    given = filters(**query)
    return f"{text}?{urlencode(given, errors='backslashreplace')}" if given else text


def filters(**wanted: object) -> dict[str, object]:
    for name, value in wanted.items():
        if isinstance(value, str) and not value.strip():
            raise BadArgument(f"The filter `{name}` is empty. Leave it out to match everything.")
    return {name: value for name, value in wanted.items() if value is not None}


def checked_key(key: str | None) -> str:
    if key is None:
        # The time comes first, so that reception's index of keys grows at one end.
        return f"{time.time_ns():x}-{os.urandom(12).hex()}"
    if not _KEY.fullmatch(key):
        raise BadArgument(
            f"{key!r} cannot be an idempotency key: give 1 to 255 characters, with no control character "
            "and no space at either end."
        )
    return key


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


# msgspec's own encoder would turn NaN into null in silence.
_ENCODER = json.JSONEncoder(
    ensure_ascii=False,
    allow_nan=False,
    separators=(",", ":"),
    default=lambda value: msgspec.to_builtins(value, enc_hook=_plain, order="deterministic"),
)


def to_json(value: object) -> bytes:
    try:
        return _ENCODER.encode(value).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise BadArgument(f"The value cannot be sent as JSON: {error}") from None


def to_document(document: object) -> bytes:
    """Bytes and text are the document itself, such as XML. Anything else is sent as JSON."""
    if isinstance(document, bytes | bytearray | memoryview):
        return bytes(document)
    try:
        return document.encode() if isinstance(document, str) else to_json(document)
    except UnicodeEncodeError as error:
        raise BadArgument(f"The document cannot be sent as UTF-8: {error}") from None


def detail_of(reply: Reply) -> str | None:
    """None for what is not a problem document, such as a proxy's error page."""
    try:
        return msgspec.json.decode(reply.body, type=_Problem).detail
    except ValueError:
        return None


class _Problem(msgspec.Struct):
    detail: str
