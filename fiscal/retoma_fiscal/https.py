"""Calls to a tax authority over mutual TLS. Each is made once: the caller decides whether to repeat it."""

import asyncio
import re
from collections.abc import Mapping

import aiohttp

from retoma_fiscal.certificates import Credential
from retoma_fiscal.settings import PREFIX

# The answer to a query holds the invoice's events, and a national NFS-e comes back whole.
MAX_REPLY = 1024 * 1024
_CERTIFICATE_ALERT = re.compile(r"ALERT_(UNKNOWN_CA|\w*CERTIFICATE\w*)")
# A loop holds its tasks only weakly.
_closers: set[asyncio.Task[None]] = set()


class Unreachable(Exception):
    """No connection was made, so nothing was sent."""


class Refused(Exception):
    """The server turned our certificate away, and carried out nothing."""


class NoAnswer(Exception):
    """The request may have been carried out."""


class Https:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._open: aiohttp.ClientSession | None = None

    async def request(
        self,
        method: str,
        url: str,
        credential: Credential,
        where: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> tuple[int, bytes]:
        """The status and the body. `where` names the server in errors."""
        refusal = f"{where} refused the certificate of issuer {credential.issuer}"
        try:
            async with self._session().request(
                method, url, data=body, headers=headers, ssl=credential.tls, allow_redirects=False
            ) as got:
                if got.status in (401, 403):
                    raise Refused(f"{refusal}: HTTP {got.status}.")
                reply = bytearray()
                async for chunk in got.content.iter_any():
                    reply += chunk
                    if len(reply) > MAX_REPLY:
                        raise NoAnswer(f"{where} answered with over {MAX_REPLY} bytes.")
                return got.status, bytes(reply)
        except aiohttp.ClientConnectorCertificateError as error:
            raise Unreachable(
                f"{where} cannot be trusted: {error.certificate_error}. See {PREFIX}CA_BUNDLE."
            ) from None
        except aiohttp.ConnectionTimeoutError:
            raise Unreachable(f"{where} cannot be reached: the connection timed out.") from None
        except TimeoutError:
            raise NoAnswer(f"{where} did not answer in {self._timeout:g} s.") from None
        except aiohttp.ClientError as error:
            if alert := _CERTIFICATE_ALERT.search(f"{error} {error.__cause__}"):
                raise Refused(f"{refusal}: TLS {alert[0]}.") from None
            if isinstance(error, aiohttp.ClientConnectorError):
                raise Unreachable(f"{where} cannot be reached: {error.os_error!r}.") from None
            raise NoAnswer(f"{where} gave no answer: {error}") from None

    def _session(self) -> aiohttp.ClientSession:
        """Keeps connections alive, apart for each host and certificate."""
        if not self._open or self._open.closed:
            self._open = aiohttp.ClientSession(
                # Callers bound their calls. A queue here would count towards the time-out.
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=self._timeout, connect=self._timeout / 2),
            )
            _closers.add(closer := asyncio.create_task(_close_with_loop(self._open)))
            closer.add_done_callback(_closers.discard)
        return self._open


async def _close_with_loop(session: aiohttp.ClientSession) -> None:
    # A process type has no hook for shutting down, but an event loop cancels its tasks as it ends.
    async with session:
        await asyncio.Event().wait()
