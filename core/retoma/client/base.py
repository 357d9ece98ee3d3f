"""What lets each call be written once, as a coroutine, for both clients.

The blocking client's `_send` and `_sleep` block rather than suspend. A coroutine that awaits nothing else
runs to its end when it is first resumed, so it needs no event loop.
"""

import functools
import os
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from types import MethodType
from typing import Any, ClassVar, Concatenate, overload
from urllib.parse import SplitResult, urlsplit

import msgspec

from retoma.authorities import trusting
from retoma.client.errors import TRY_AGAIN, BadArgument
from retoma.client.models import Page
from retoma.client.tries import Tries
from retoma.client.wire import NoReply, NotSent, Reply, Request, Untrusted, detail_of, path
lazy from retoma.client import AsyncClient, Client

PAGE = 500
_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:[0-9]+)?(/[\w.~%/-]*)?", re.ASCII | re.IGNORECASE)


class Base:
    _blocks: ClassVar[bool]

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 30,
        patience: float = 30,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """With neither `url` nor `api_key`, they come from RETOMA_URL and RETOMA_API_KEY.

        timeout: seconds that one try may wait for reception.
        patience: seconds for which a call is tried again while reception is busy or away.
        tls: for a private certificate authority, or a client certificate.
        """
        names, hint = ("`url`", "`api_key`"), ""
        # Both come from one place, so that a key never goes to another installation.
        if url is None and api_key is None:
            names, hint = ("RETOMA_URL", "RETOMA_API_KEY"), " Under `retoma dev`: . .retoma/env.sh"
            url, api_key = map(os.environ.get, names)
        url, api_key = (url or "").strip().rstrip("/"), (api_key or "").strip()
        if not url or not api_key:
            raise BadArgument(f"Set both {names[0]} and {names[1]}.{hint}")
        if not (api_key.isascii() and api_key.isprintable()):
            raise BadArgument(f"{names[1]} holds a character that cannot go in an HTTP header.")
        if not (address := _address(url)):
            raise BadArgument(f"{names[0]} must look like https://host or http://host:8080.")
        if not (timeout > 0 and patience >= 0):
            raise BadArgument("`timeout` must be positive, and `patience` must not be negative.")
        self.url, self._address = url, address
        self._timeout, self._patience = timeout, patience
        self._tls = tls or (trusting() if address.scheme == "https" else None)
        self._authorization = f"Bearer {api_key}"

    async def _send(self, request: Request) -> Reply:
        """One try. Raises `NoReply`."""
        raise NotImplementedError

    async def _sleep(self, seconds: float) -> None:
        raise NotImplementedError

    async def _fetch(self, request: Request, tries: Tries) -> Reply:
        changes = request.method != "GET"
        while True:
            status = retry_after = None
            try:
                reply = await self._send(request)
            except NoReply as error:
                trouble, passing = f"no answer from {self.url}: {error}", not isinstance(error, Untrusted)
                tries.in_doubt |= changes and not isinstance(error, NotSent)
            else:
                status, _, retry_after = reply
                if status < 300:
                    return reply
                trouble, passing = detail_of(reply) or f"{self.url} answered {status}", status in TRY_AGAIN
                # A commit that outlasts reception's patience gets 503, and may yet go through.
                tries.in_doubt |= changes and status >= 500
            if not passing or (tries.in_doubt and not request.repeatable):
                raise tries.failure(trouble, status)
            await self._sleep(tries.next_pause(trouble, status, retry_after))

    async def _ask[Result](self, kind: type[Result], request: Request, tries: Tries | None = None) -> Result:
        tries = tries or Tries(self._patience)
        reply = await self._fetch(request, tries)
        try:
            return msgspec.json.decode(reply.body, type=kind)
        except ValueError as error:
            tries.in_doubt |= request.method != "GET"
            raise tries.failure(f"{self.url} does not answer as Retoma does: {error}", None) from None

    async def _get[Result](self, kind: type[Result], *segments: str) -> Result:
        return await self._ask(kind, Request("GET", path(*segments)))

    async def _download(self, *segments: str) -> bytes:
        return (await self._fetch(Request("GET", path(*segments)), Tries(self._patience))).body

    async def _list[Result](
        self, kind: type[Page[Result]], /, *segments: str, limit: int | None = None, **query: object
    ) -> AsyncIterator[Result]:
        cursor = None
        while limit is None or limit > 0:
            size = min(limit or PAGE, PAGE)
            page = await self._ask(kind, Request("GET", path(*segments, limit=size, cursor=cursor, **query)))
            for item in page.items[:limit]:
                yield item
            if not (cursor := page.next):
                return
            if limit:
                limit -= len(page.items)


def _address(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        return parts if _URL.fullmatch(url) and parts.port != 0 else None
    except ValueError:
        return None


def _finish[Result](work: Awaitable[Result]) -> Result:
    try:
        next(work.__await__())
    except StopIteration as end:
        result: Result = end.value
        return result
    raise RuntimeError("a call of the blocking client waited for an event loop")


def _drain[Result](items: AsyncIterator[Result]) -> Iterator[Result]:
    while True:
        try:
            yield _finish(anext(items))
        except StopAsyncIteration:
            return


class _Method:
    def __init__(self, function: Callable[..., Any], block: Callable[[Any], Any]) -> None:
        @functools.wraps(function)
        def blocking(*arguments: Any, **options: Any) -> Any:
            return block(function(*arguments, **options))

        self._forms: dict[bool, Callable[..., Any]] = {False: function, True: blocking}

    def _bind(self, client: Base | None, owner: type[Base]) -> Any:
        function = self._forms[getattr(owner, "_blocks", False)]
        return function if client is None else MethodType(function, client)


class call[**Arguments, Result](_Method):
    """A method that gives its result on `Client`, and is awaited on `AsyncClient`."""

    def __init__(self, function: Callable[Concatenate[Any, Arguments], Awaitable[Result]]) -> None:
        super().__init__(function, _finish)

    @overload
    def __get__(self, client: Client, owner: Any) -> Callable[Arguments, Result]: ...
    @overload
    def __get__(
        self, client: AsyncClient, owner: Any
    ) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...
    def __get__(self, client: Any, owner: Any) -> Any:
        return self._bind(client, owner)


class listing[**Arguments, Result](_Method):
    """A method for `for` on `Client`, and for `async for` on `AsyncClient`."""

    def __init__(self, function: Callable[Concatenate[Any, Arguments], AsyncIterator[Result]]) -> None:
        super().__init__(function, _drain)

    @overload
    def __get__(self, client: Client, owner: Any) -> Callable[Arguments, Iterator[Result]]: ...
    @overload
    def __get__(self, client: AsyncClient, owner: Any) -> Callable[Arguments, AsyncIterator[Result]]: ...
    def __get__(self, client: Any, owner: Any) -> Any:
        return self._bind(client, owner)
