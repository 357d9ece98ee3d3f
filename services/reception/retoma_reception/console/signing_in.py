"""Signing in and out, and the choice of language."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from retoma_reception.console.language import url
from retoma_reception.console.sessions import Sessions, csrf_token, new_cookie
from retoma_reception.console.visit import (
    HOME,
    SESSION,
    SignedIn,
    local,
    own_form,
    render,
    set_cookie,
    text_of,
)
from retoma_reception.keys import Role

YEAR = 365 * 86400
routes = APIRouter()


@routes.get("/sign-in")
async def sign_in_form(request: Request, back: str = HOME) -> Response:
    cookie = request.cookies.get(SESSION) or new_cookie()
    response = render(request, "sign_in.html", back=local(back), csrf=csrf_token(cookie), refusal=None)
    if cookie != request.cookies.get(SESSION):
        set_cookie(request, response, SESSION, cookie, None)
    return response


@routes.post("/sign-in")
async def sign_in(request: Request) -> Response:
    sessions: Sessions = request.app.state.site.sessions
    async with own_form(request, 2**13) as form:
        secret, back = text_of(form, "key").strip(), local(text_of(form, "back"))
    key = await sessions.keyring.holder(secret.encode())
    if not key or not key.may(Role.READ):
        return render(request, "sign_in.html", 403, back=back, refusal="role" if key else "unknown")
    # Once the browser has forgotten the old cookie, nobody could sign it out.
    await sessions.close(request.cookies[SESSION])
    response = RedirectResponse(back, 303)
    set_cookie(request, response, SESSION, await sessions.open(key), None)
    return response


@routes.post("/sign-out")
async def sign_out(visit: SignedIn) -> Response:
    await visit.request.app.state.site.sessions.close(visit.request.cookies[SESSION])
    response = RedirectResponse(url("/sign-in"), 303)
    response.delete_cookie(SESSION, HOME)
    return response


@routes.get("/language/{language}")
async def choose_language(request: Request, language: Literal["en", "pt_BR"], back: str = HOME) -> Response:
    response = RedirectResponse(local(back), 303)
    set_cookie(request, response, "retoma_language", language, YEAR)
    return response
