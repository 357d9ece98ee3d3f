"""The routes of submit.py, which no framework sees, as OpenAPI describes them."""

from collections.abc import Iterable
from typing import Any

from retoma_reception.submit import MAX_LINES, MAX_WAIT
from retoma_schemas.processes import MAX_DOCUMENT

_PROCESS = {
    "headers": {"Location": {"required": True, "schema": {"type": "string"}}},
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/ProcessView"}}},
}
_ITEM = {
    "type": "object",
    "required": ["line", "status", "id", "error"],
    "properties": {
        "line": {"type": "integer", "description": "From 1."},
        "status": {"type": "integer", "description": "What this document would have got on its own."},
        "id": {"type": ["string", "null"]},
        "error": {"type": ["string", "null"]},
        "repeat": {"type": "boolean", "description": "Its key and bytes had been submitted before."},
    },
}
_ITEMS = {"type": "object", "required": ["items"], "properties": {"items": {"type": "array", "items": _ITEM}}}


def submit_paths(types: Iterable[str]) -> dict[str, Any]:
    known = {"enum": names} if (names := sorted(types)) else {}
    process_type = {"name": "type", "in": "path", "required": True, "schema": {"type": "string", **known}}
    one = {
        "summary": "Submit Document",
        "description": "Answers once the document is stored. After a 503, send it again with the same key.",
        "parameters": [
            process_type,
            _key("The same key and bytes give the same process. With other bytes, 422."),
            {
                "name": "Prefer",
                "in": "header",
                "description": f"`wait=N` waits up to N seconds, at most {MAX_WAIT}, for the process to end.",
                "schema": {"type": "string"},
            },
        ],
        "requestBody": {
            "required": True,
            "description": f"Up to {MAX_DOCUMENT} bytes: JSON, unless the type has a format of its own.",
            "content": {"application/json": {"schema": {}}, "application/octet-stream": {}},
        },
        "responses": {
            "200": {"description": "The caller waited, and the process has ended.", **_PROCESS},
            "202": {"description": "Stored.", **_PROCESS},
        },
    }
    batch = {
        "summary": "Submit Batch",
        "description": "A bad line does not affect the others.",
        "parameters": [process_type, _key("Gives each line that has no key the key `HEADER#LINE`.")],
        "requestBody": {
            "description": f'Up to {MAX_LINES} lines, each `{{"key": optional, "input": ...}}`. In place of '
            "`input`, a line may have `base64`, with the document's exact bytes.",
            "content": {kind: {"schema": {"type": "string"}} for kind in ("application/jsonl", "text/plain")},
        },
        "responses": {
            "202": {
                "description": "An item for each line that is not blank.",
                "content": {"application/json": {"schema": _ITEMS}},
            }
        },
    }
    return {
        "/v1/submit/{type}": {"post": one | {"tags": ["submitting"]}},
        "/v1/submit/{type}/batch": {"post": batch | {"tags": ["submitting"]}},
    }


def _key(description: str) -> dict[str, Any]:
    schema = {"type": "string", "minLength": 1, "maxLength": 255}
    return {"name": "Idempotency-Key", "in": "header", "description": description, "schema": schema}
