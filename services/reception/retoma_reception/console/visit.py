"""One request to the console: who makes it, whether its form is ours, and how it is answered."""

import contextlib
import hmac
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import quote, unquote, urlencode

from fastapi import Depends, FastAPI, Request, Response
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData
from starlette.responses import HTMLResponse, RedirectResponse

from retoma.service import Link
from retoma_reception.console.api import Api
from retoma_reception.console.language import LANGUAGES, Formats, language_of, templates, url, zone_of
from retoma_reception.console.sessions import Sessions, csrf_token
from retoma_reception.gate import MAX_TEMPLATE_BODY, Gate, limited
from retoma_reception.keys import Role
from retoma_reception.problems import FAULTS, Problem, problem_of

HOME = url("")
SESSION, NOTICE = "retoma_session", "retoma_notice"
FORGED = "The form is out of date or came from another site. Reload the page and try again."


@dataclass
class Site:
    gate: Gate
    sessions: Sessions
    kafka: Link


class Notice(BaseModel):
    """What the next page says of an action. notice.html has the words for each `outcome`."""

    outcome: str
    done: int = 0
    skipped: int = 0
    detail: str = ""


class SignedOut(Exception):
    pass


@dataclass
class Visit:
    request: Request
    api: Api
    form: FormData = field(default_factory=FormData)

    def page(self, template: str, **values: Any) -> Response:
        return render(self.request, template, **values)

    def text(self, name: str) -> str:
        return text_of(self.form, name)

    async def act(self, action: Awaitable[Any], outcome: str, count: str | None = None) -> Response:
        """Goes back to the form's page, which tells how it went. `count` is a field of the API's reply."""
        try:
            reply = await action
            notice = Notice(
                outcome=outcome, done=reply[count] if count else 0, skipped=reply.get("skipped", 0)
            )
        except Problem as problem:
            notice = Notice(outcome="refused", detail=problem.detail[:300])
        response = RedirectResponse(local(self.text("back")), 303)
        set_cookie(self.request, response, NOTICE, quote(notice.model_dump_json()), 60)
        return response


async def _visit(request: Request) -> AsyncIterator[Visit]:
    site: Site = request.app.state.site
    if not (key := await site.sessions.key_of(request.cookies.get(SESSION, ""))):
        raise SignedOut
    request.state.key = key
    visit = Visit(request, Api(site.gate, key))
    if request.method == "GET":
        yield visit
    else:
        async with own_form(request, MAX_TEMPLATE_BODY if key.may(Role.OPERATE) else 2**13) as visit.form:
            yield visit


SignedIn = Annotated[Visit, Depends(_visit)]


@contextlib.asynccontextmanager
async def own_form(request: Request, limit: int) -> AsyncIterator[FormData]:
    """Refuses a form that a page of this session did not send."""
    cookie = request.cookies.get(SESSION)
    # Cookies ignore ports, so a neighbour on this host could plant one whose token it knows.
    if not cookie or request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise Problem(403, FORGED)
    receive = limited(request.receive, int(request.headers.get("content-length", 0)), limit)
    async with Request(request.scope, receive).form(max_files=1, max_fields=20) as form:
        if not hmac.compare_digest(text_of(form, "csrf").encode(), csrf_token(cookie).encode()):
            raise Problem(403, FORGED)
        yield form


def text_of(form: FormData, name: str) -> str:
    value = form.get(name)
    return value if isinstance(value, str) else ""


def local(address: str) -> str:
    """An address that came with a request may lead only to the console."""
    return address if address.startswith((f"{HOME}/", f"{HOME}?")) and "/." not in address else HOME


def is_refresh(request: Request) -> bool:
    return "retoma-refresh" in request.headers


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: float | None) -> None:
    # Reception itself speaks plain HTTP, so only the browser or a proxy can tell of TLS.
    # Referer cannot: it may be that of a link on another site, and the browser would then drop the cookie.
    told = (request.headers.get(header, "") for header in ("origin", "x-forwarded-proto"))
    response.set_cookie(
        name,
        value,
        max_age=None if seconds is None else int(seconds),
        path=HOME,
        secure=any(text.startswith("https") for text in told),
        httponly=True,
        samesite="lax",
    )


def address_of(request: Request) -> str:
    query = urlencode(request.query_params.multi_items())
    return quote(request.scope["path"]) + (f"?{query}" if query else "")


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    language, key = language_of(request), getattr(request.state, "key", None)
    notice = None
    if NOTICE in request.cookies and not is_refresh(request):
        with contextlib.suppress(ValidationError):
            notice = Notice.model_validate_json(unquote(request.cookies[NOTICE]))
    shared = {
        "language": language,
        "languages": LANGUAGES,
        "f": Formats(language, zone_of(request)),
        "key": key,
        "may_operate": key and key.may(Role.OPERATE),
        "csrf": csrf_token(request.cookies.get(SESSION, "")),
        "here": address_of(request) if request.method == "GET" else HOME,
        "notice": notice,
        "kafka_is_away": request.app.state.site.kafka.reason not in (None, "starting"),
    }
    response = HTMLResponse(templates(language).get_template(template).render(shared | values), status)
    if notice:
        response.delete_cookie(NOTICE, HOME)
    return response


def answer_with_pages(app: FastAPI) -> None:
    async def sign_in(request: Request, _: Exception) -> Response:
        wanted = address_of(request) if request.method == "GET" else HOME
        return RedirectResponse(url("/sign-in", back=wanted != HOME and wanted), 303)

    async def explain(request: Request, error: Exception) -> Response:
        problem = problem_of(error)
        may_pass = problem.status_code == 503 and request.method == "GET"
        return render(
            request, "error.html", problem.status_code, problem=problem.document(), may_pass=may_pass
        )

    app.add_exception_handler(SignedOut, sign_in)
    for kind in FAULTS:
        app.add_exception_handler(kind, explain)
