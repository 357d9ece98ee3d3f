"""Calls to reception that outlast a short outage."""

import asyncio
import io
import json
import os
import random
import time
from pathlib import Path
from typing import Any, Self

import aiohttp
from pydantic import HttpUrl, ValidationError

from retoma.errors import SetupError
from retoma_cli.local.folder import published_settings

# 502 and 504 are what a proxy says while reception is away.
TRY_AGAIN = {429, 502, 503, 504}


class CallFailed(Exception):
    """The call was refused, or never reached reception."""


class InDoubt(CallFailed):
    """The call may have been carried out."""


def find_reception(data: Path) -> tuple[str, str]:
    """The URL and the key come from one place, so that a key never goes to another installation."""
    names = ("RETOMA_URL", "RETOMA_API_KEY")
    settings = os.environ if any(map(os.environ.get, names)) else published_settings(data)
    if settings is None:
        raise SetupError("Set RETOMA_URL and RETOMA_API_KEY, or start `retoma dev` in this folder.")
    url, key = (settings.get(name, "").strip() for name in names)
    if not url or not key:
        raise SetupError("Set both RETOMA_URL and RETOMA_API_KEY, or neither to use `retoma dev`.")
    if not (key.isascii() and key.isprintable()):
        raise SetupError("RETOMA_API_KEY holds a character that cannot go in an HTTP header.")
    try:
        parts = HttpUrl(url)
    except ValidationError:
        parts = None
    if not parts or parts.username or parts.password or parts.query or parts.fragment:
        raise SetupError("RETOMA_URL must look like https://host or http://host:8080.")
    return str(parts).rstrip("/"), key


class Api:
    def __init__(self, url: str, key: str, patience: float) -> None:
        self._url, self._key, self._patience = url, key, patience
        self._given_up: str | None = None

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {self._key}"},
            timeout=aiohttp.ClientTimeout(total=max(self._patience, 30)),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(
        self, method: str, path: str, content: bytes | None = None, headers: dict[str, str] | None = None
    ) -> dict[str, Any]:
        """Only for calls that are safe to repeat. Once one has run out of patience, the rest fail at once."""
        deadline, pause = time.monotonic() + self._patience, 0.1
        failure = CallFailed
        while not self._given_up:
            # aiohttp warns of a large body unless it can send it in pieces.
            data = None if content is None else io.BytesIO(content)
            try:
                async with self._session.request(
                    method, self._url + path, data=data, headers=headers, allow_redirects=False
                ) as reply:
                    body = _json_object(await reply.read())
            except (aiohttp.ClientError, TimeoutError) as error:
                trouble = str(error) or "no answer"
                if not isinstance(error, aiohttp.ClientConnectorError):
                    failure = InDoubt
            else:
                if reply.status < 300 and body:
                    return body
                trouble = str(body.get("detail") or f"{self._url} answered {reply.status} {reply.reason}")
                # A commit that outlasts reception's patience gets 503, and may yet go through.
                if reply.status >= 500:
                    failure = InDoubt
                if reply.status not in TRY_AGAIN:
                    raise failure(trouble)
                if (asked := reply.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, float(asked))
            if (left := deadline - time.monotonic()) > 0:
                await asyncio.sleep(min(pause * random.uniform(1, 1.5), left))
                pause = min(pause * 2, 2)
            else:
                self._given_up = f"gave up after {self._patience:g} s: {trouble}"
        raise failure(self._given_up)


def _json_object(body: bytes) -> dict[str, Any]:
    """Empty for what is not one, such as a proxy's error page."""
    try:
        value = json.loads(body)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
