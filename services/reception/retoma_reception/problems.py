"""Errors, as RFC 9457 problem documents."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from retoma.database import UNAVAILABLE
from retoma_schemas.base import as_text

FAULTS = (HTTPException, RequestValidationError, ClientDisconnect, *UNAVAILABLE, Exception)


class Problem(HTTPException):
    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status, detail, headers)

    def document(self) -> dict[str, object]:
        return {
            "type": "about:blank",
            "title": HTTPStatus(self.status_code).phrase,
            "status": self.status_code,
            "detail": as_text(self.detail),
        }

    def response(self) -> Response:
        return Response(to_json(self.document()), self.status_code, self.headers, "application/problem+json")


def unavailable(server: str) -> Problem:
    return Problem(503, f"{server} is not available. Try again shortly.", {"Retry-After": "2"})


def problem_of(error: Exception) -> Problem:
    match error:
        case HTTPException():
            return Problem(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
            return Problem(422, "; ".join(faults))
        case ClientDisconnect():
            return Problem(400, "The request ended before its body did.")
        case _ if isinstance(error, UNAVAILABLE):
            return unavailable("PostgreSQL")
        case _:
            return Problem(500, "Reception failed. Its log has the cause.")


def answer_with_problems(app: FastAPI) -> None:
    async def answer(_: Request, error: Exception) -> Response:
        return problem_of(error).response()

    for kind in FAULTS:
        app.add_exception_handler(kind, answer)
