"""What every request passes before its body is read: the API key, and a limit on size."""

import hmac

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retoma_reception.problems import Problem

MAX_BODY = 16 * 2**20
OPEN_PATHS = frozenset({"/healthz", "/readyz", "/metrics"})


class Gate:
    def __init__(self, app: ASGIApp, api_key: str) -> None:
        self._app, self._key = app, api_key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scope["path"] in OPEN_PATHS or (
            scheme.lower() == b"bearer" and hmac.compare_digest(key.strip(), self._key)
        ):
            await self._app(scope, limited(receive, int(headers.get(b"content-length", 0)), MAX_BODY), send)
        else:
            detail = "Send a valid API key, as `Authorization: Bearer KEY`."
            await Problem(401, detail, {"WWW-Authenticate": "Bearer"}).response()(scope, receive, send)


def limited(receive: Receive, announced: int, limit: int) -> Receive:
    """Raises 413 for whoever reads a body that is, or says it is, larger than `limit`."""
    seen = 0

    async def receive_within_limit() -> Message:
        nonlocal seen
        if announced <= limit:
            message = await receive()
            seen += len(message.get("body", b""))
            if seen <= limit:
                return message
        raise Problem(413, f"The body is larger than the limit of {limit} bytes.")

    return receive_within_limit


def lenient(app: ASGIApp) -> ASGIApp:
    """Every body is JSON, whatever `curl -d` calls it, and an empty filter in a GET is no filter."""

    async def tidied(scope: Scope, receive: Receive, send: Send) -> None:
        headers = [header for header in scope["headers"] if header[0] != b"content-type"]
        scope["headers"] = [*headers, (b"content-type", b"application/json")]
        if scope["method"] == "GET":
            scope["query_string"] = b"&".join(
                pair for pair in scope["query_string"].split(b"&") if pair.partition(b"=")[2]
            )
        await app(scope, receive, send)

    return tidied
