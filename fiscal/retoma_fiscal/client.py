"""Calls to SEFAZ over mutual TLS. A call is made once: whether to repeat it is the caller's decision."""

import asyncio
import re
import ssl

import aiohttp

from retoma import Park
from retoma_fiscal import endpoints, messages
from retoma_fiscal.certificates import Keyring
from retoma_fiscal.endpoints import Service
from retoma_fiscal.messages import Reply, Signed
from retoma_fiscal.settings import PREFIX, Settings

MAX_REPLY = 1024 * 1024
_CERTIFICATE_ALERT = re.compile(r"ALERT_(UNKNOWN_CA|\w*CERTIFICATE\w*)")


class Unreachable(Exception):
    """No connection was made, so nothing was sent."""


class NoAnswer(Exception):
    """The request may have been carried out."""


class TooSlow(NoAnswer):
    """SEFAZ is up, and did not answer in time."""


class Client:
    def __init__(self, settings: Settings, keyring: Keyring) -> None:
        self._keyring = keyring
        self._settings = settings
        self._open: tuple[aiohttp.ClientSession, asyncio.Task[None]] | None = None

    async def call(self, service: Service, signed: Signed, payload: str) -> Reply:
        if reason := self._settings.why_off(signed.environment, signed.issuer):
            raise Park(reason)
        keyring, issuer = self._keyring, signed.issuer
        credential = await keyring.get(issuer)
        url = endpoints.url(self._settings, signed.authority, signed.environment, service)
        where = f"SEFAZ {signed.authority} ({service.name})"
        refusal = f"{where} refused the certificate of issuer {issuer}"
        try:
            status, body = await self._post(url, credential.tls, *messages.request(service, payload))
        except aiohttp.ClientConnectorCertificateError as error:
            raise Unreachable(
                f"{where} cannot be trusted: {error.certificate_error}. See {PREFIX}CA_BUNDLE."
            ) from None
        except aiohttp.ConnectionTimeoutError:
            raise Unreachable(f"{where} cannot be reached: the connection timed out.") from None
        except TimeoutError:
            raise TooSlow(f"{where} did not answer in {self._settings.timeout:g} s.") from None
        except aiohttp.ClientError as error:
            if alert := _CERTIFICATE_ALERT.search(f"{error} {error.__cause__}"):
                raise Park(f"{refusal}: TLS {alert[0]}.") from None
            if isinstance(error, aiohttp.ClientConnectorError):
                raise Unreachable(f"{where} cannot be reached: {error.os_error!r}.") from None
            raise NoAnswer(f"{where} gave no answer: {error}") from None
        if status in (401, 403):
            raise Park(f"{refusal}: HTTP {status}.")
        try:
            return messages.read_reply(body, service.reply)
        except messages.Unreadable as error:
            raise NoAnswer(f"{where} answered HTTP {status}, and {error}.") from None

    async def _post(self, url: str, tls: ssl.SSLContext, content_type: str, body: bytes) -> tuple[int, bytes]:
        headers = {"Content-Type": content_type}
        async with self._session().post(
            url, data=body, headers=headers, ssl=tls, allow_redirects=False
        ) as got:
            reply = bytearray()
            async for chunk in got.content.iter_any():
                reply += chunk
                if len(reply) > MAX_REPLY:
                    raise aiohttp.ClientPayloadError(f"the reply is over {MAX_REPLY} bytes")
            return got.status, bytes(reply)

    def _session(self) -> aiohttp.ClientSession:
        """Keeps connections alive, apart for each host and certificate."""
        if not self._open or self._open[0].closed:
            session = aiohttp.ClientSession(
                # The processor already bounds the calls to each destination.
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(
                    total=self._settings.timeout, connect=self._settings.timeout / 2
                ),
            )
            self._open = session, asyncio.create_task(_close_with_loop(session))
        return self._open[0]


async def _close_with_loop(session: aiohttp.ClientSession) -> None:
    # A process type has no hook for shutting down, but an event loop cancels its tasks as it ends.
    async with session:
        await asyncio.Event().wait()
