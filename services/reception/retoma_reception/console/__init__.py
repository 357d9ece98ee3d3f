"""The web console. It is a client of the API, so each query, rule, role and record exists once."""

from pathlib import Path

from fastapi import FastAPI
from starlette.datastructures import MutableHeaders
from starlette.responses import RedirectResponse
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from retoma.service import Service
from retoma_reception.console import access, home, processes, signing_in
from retoma_reception.console.sessions import Sessions
from retoma_reception.console.visit import HOME, Site, answer_with_pages
from retoma_reception.gate import Gate

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Console:
    """Serves what is under /console, and passes every other request to the gate."""

    def __init__(self, service: Service, gate: Gate, sessions: Sessions) -> None:
        self._gate = gate
        self._app = app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None, redirect_slashes=False)
        app.state.site = Site(gate, sessions, service.kafka)
        for part in (signing_in, home, processes, access):
            app.include_router(part.routes, prefix=HOME)
        app.mount(f"{HOME}/static", StaticFiles(directory=Path(__file__).with_name("static")))
        answer_with_pages(app)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path in ("/", f"{HOME}/"):
            await RedirectResponse(HOME, 302)(scope, receive, send)
        elif path.startswith(HOME):
            await self._app(scope, receive, _guarded(send, path))
        else:
            await self._gate(scope, receive, send)


def _guarded(send: Send, path: str) -> Send:
    caching = {"Cache-Control": "no-cache" if path.startswith(f"{HOME}/static/") else "no-store"}

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in (HEADERS | caching).items():
                headers.setdefault(name, value)
        await send(message)

    return send_with_headers
