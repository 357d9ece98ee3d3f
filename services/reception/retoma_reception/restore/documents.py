"""The documents that the log has and the database lacks. The log does not have their idempotency keys."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping

from retoma.database import Connection, queries
from retoma.definition import Process
from retoma_reception.restore.check import Tail
from retoma_schemas.processes import ProcessCreated

SQL = queries("retoma_reception.restore", "documents.sql")
Rows = list[tuple[object, ...]]


async def recover_documents(types: Mapping[str, Process], db: Connection, tail: Tail) -> dict[str, int]:
    recovered = 0
    async for values in tail:
        created: dict[str, ProcessCreated] = {}
        for value in values:
            if b'"ProcessCreated"' in value:
                # The processor sets aside what cannot be read.
                with contextlib.suppress(ValueError):
                    event = ProcessCreated.model_validate_json(value)
                    created.setdefault(event.process_id, event)
        if created and (missing := await db.fetchval(SQL["missing"], list(created))):
            documents, labels = await asyncio.to_thread(_rows, types, [created[id] for id in missing])
            await db.execute(SQL["store"], documents, labels)
            recovered += len(documents)
    return {"documents": recovered}


def _rows(types: Mapping[str, Process], events: Iterable[ProcessCreated]) -> tuple[Rows, Rows]:
    documents: Rows = []
    labels: Rows = []
    for event in events:
        # A document is kept even if today's code refuses it, or no longer has its type.
        with contextlib.suppress(Exception):
            body = event.received()
            documents.append((event.process_id, event.process_type, None, body, event.at))
            labels += [(text, name, event.process_id) for name, text in types[event.process_type].admit(body)]
    return documents, labels
