"""The blocking client, on the standard library: it loads quickly and costs the least for each call."""

import contextlib
import http.client
import os
import select
import ssl
import time
from collections import deque
from functools import cached_property
from typing import Self

from retoma.client.access import AccessCalls
from retoma.client.overview import OverviewCalls
from retoma.client.processes import ProcessCalls
from retoma.client.submits import SubmitCalls
from retoma.client.wire import NoReply, NotSent, Reply, Request, Untrusted


class Client(SubmitCalls, ProcessCalls, AccessCalls, OverviewCalls):
    """Retoma's HTTP API. Threads may share one, and it survives a fork."""

    _blocks = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections. A later call opens a new one."""
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[1].close()

    @cached_property
    def _idle(self) -> deque[tuple[int, http.client.HTTPConnection]]:
        """Each with the id of the OS process that opened it."""
        return deque()

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def _send(self, request: Request) -> Reply:
        connection = self._reuse() or self._connect()
        # The library would send text as Latin-1, and reception reads UTF-8.
        headers = {name: value.encode() for name, value in request.headers.items()}
        headers["Authorization"] = self._authorization.encode()
        try:
            connection.sock.settimeout(self._timeout + request.takes)
            # A proxy may refuse a large body and hang up while it is being sent. Its answer says why.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(request.method, self._address.path + request.path, request.body, headers)
            response = connection.getresponse()
            reply = Reply(response.status, response.read(), response.getheader("Retry-After"))
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | http.client.HTTPException):
                raise NoReply(str(error)) from None
            raise
        if connection.sock:
            self._idle.append((os.getpid(), connection))
        return reply

    def _reuse(self) -> http.client.HTTPConnection | None:
        with contextlib.suppress(IndexError):
            while True:
                opener, connection = self._idle.pop()
                # An idle connection has something to read only if the server has closed it.
                closed = select.poll()
                closed.register(connection.sock, select.POLLIN)
                if opener == os.getpid() and not closed.poll(0):
                    return connection
                connection.close()
        return None

    def _connect(self) -> http.client.HTTPConnection:
        host = self._address.netloc
        connection = (
            http.client.HTTPSConnection(host, timeout=self._timeout, context=self._tls)
            if self._address.scheme == "https"
            else http.client.HTTPConnection(host, timeout=self._timeout)
        )
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise (Untrusted if isinstance(error, ssl.SSLCertVerificationError) else NotSent)(
                str(error)
            ) from None
        return connection
