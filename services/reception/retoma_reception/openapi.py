"""The OpenAPI document: FastAPI's account of its routes, and all that happens outside them."""

from collections.abc import Collection
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from retoma_reception.gate import OPENAPI, role_for
from retoma_reception.keys import Role
from retoma_reception.submit_openapi import submit_paths

_PROBLEM = {
    "description": "An RFC 9457 problem document.",
    "type": "object",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "detail": {"type": "string", "description": "The cause."},
    },
}
# Each with its meaning, and the header that comes with it.
_ERRORS = {
    "400": ("The request is malformed.", None),
    "401": ("The API key is missing, unknown or revoked.", "WWW-Authenticate"),
    "403": ("The API key lacks the role.", None),
    "404": ("What the path names does not exist.", None),
    "408": ("The body came too slowly.", None),
    "409": ("The request does not apply to the present state.", None),
    "413": ("The body is too large.", None),
    "422": ("A parameter or the body is not valid.", None),
    "429": ("Too much is unfinished.", "Retry-After"),
    "500": ("Reception failed.", None),
    "501": ("The rendition needs a package that is not installed.", None),
    "503": ("PostgreSQL or Kafka is away, or reception is busy.", "Retry-After"),
}
_ERRORS_OF = {
    Role.READ: ("422",),
    Role.SUBMIT: ("400", "413", "422", "429"),
    Role.OPERATE: ("400", "408", "409", "413", "422"),
}
_JSON_OBJECT = {"application/json": {"schema": {"type": "object"}}}
_BYTES = {"description": "The bytes, with their own media type.", "content": {"*/*": {}}}


def serve_openapi(app: FastAPI, types: Collection[str]) -> None:
    document = cache(lambda: _document(app, types))

    @app.get(OPENAPI, tags=["operators"])
    async def get_openapi_document() -> dict[str, Any]:
        """This document. Any valid key may read it."""
        return document()


def _document(app: FastAPI, types: Collection[str]) -> dict[str, Any]:
    document = get_openapi(
        title="Retoma",
        version=version("retoma"),
        description="Processes that resume from the step that failed, and deliveries to access terminals.",
        routes=app.routes,
    )
    document["paths"] = submit_paths(types) | document["paths"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            _complete(operation, method.upper(), path, types)
    document["paths"] |= _health_paths()
    components = document["components"]
    # FastAPI's own error format is never sent.
    del components["schemas"]["HTTPValidationError"], components["schemas"]["ValidationError"]
    components["schemas"]["Problem"] = _PROBLEM
    components["responses"] = {f"Problem{status}": _problem(*error) for status, error in _ERRORS.items()}
    components["securitySchemes"] = {
        "key": {"type": "http", "scheme": "bearer", "description": "Each operation names the role it needs."}
    }
    return document


def _complete(operation: dict[str, Any], method: str, path: str, types: Collection[str]) -> None:
    role, responses = role_for(method, path), operation["responses"]
    operation["operationId"] = operation["summary"].lower().replace(" ", "_")
    operation["security"] = [{"key": [] if path == OPENAPI else [role]}]
    # Each process type has routes of its own for its files.
    if (owner := path.split("/")[2]) in types and "tags" not in operation:
        operation |= {"operationId": f"{operation['operationId']}_of_{owner}", "tags": ["files"]}
        responses |= {"200": _BYTES, "501": {"$ref": "#/components/responses/Problem501"}}
    elif path.endswith("/document"):
        responses["200"] = _BYTES
    for status in sorted(("401", "403", "500", "503", *_ERRORS_OF[role], *(["404"] if "{" in path else []))):
        responses[status] = {"$ref": f"#/components/responses/Problem{status}"}


def _problem(description: str, header: str | None) -> dict[str, Any]:
    return {
        "description": description,
        "headers": {header: {"required": True, "schema": {"type": "string"}}} if header else {},
        "content": {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }


def _health_paths() -> dict[str, Any]:
    responses = {
        "healthz": {"200": {"description": "Reception runs.", "content": _JSON_OBJECT}},
        "readyz": {
            "200": {"description": "It can take documents.", "content": _JSON_OBJECT},
            "503": {"description": "`waiting_for` names what it lacks.", "content": _JSON_OBJECT},
        },
        "metrics": {"200": {"description": "Prometheus metrics.", "content": {"text/plain": {}}}},
    }
    return {
        f"/{name}": {"get": {"operationId": name, "tags": ["health"], "security": [], "responses": replies}}
        for name, replies in responses.items()
    }
