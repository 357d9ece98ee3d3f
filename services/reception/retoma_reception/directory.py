"""Finding people by name."""

import re
import unicodedata
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from retoma.database import Pool, queries
from retoma_reception.paging import Limit, Page, page
from retoma_schemas.pendencies import Id

SQL = queries("retoma_reception", "directory.sql")


class Listed(BaseModel):
    id: str
    name: str


def router(db: Pool) -> APIRouter:
    routes = APIRouter(tags=["people"])

    @routes.get("/people")
    async def list_people(
        q: Annotated[str, Query(max_length=512, pattern=r"^[^\x00]*$")] = "",
        id: Annotated[list[Id] | None, Query(max_length=1000, description="Only these people.")] = None,
        limit: Limit = 100,
        cursor: Id | None = None,
    ) -> Page[Listed]:
        """Those whose name or id holds each word of `q`, whatever its case and accents. In order of id."""
        plain = "".join(map(str.lower, re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", q))))
        # In the C locale PostgreSQL lowers only ASCII, so it is told of the other letters that matter.
        letters = "".join({letter for letter in plain if not letter.isascii() and len(letter.upper()) == 1})
        rows = await db.fetch(
            SQL["people"], plain.split(), cursor or "", limit + 1, id, letters.upper(), letters
        )
        return page([Listed(**row) for row in rows], limit, lambda person: person.id)

    return routes
