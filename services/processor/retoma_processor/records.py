"""`ctx.shared`, in PostgreSQL."""

from dataclasses import dataclass

from retoma.database import Pool, queries
from retoma.shared import Edit

SQL = queries("retoma_processor", "records.sql")


@dataclass(frozen=True)
class PostgresRecords:
    db: Pool

    async def read(self, name: str) -> bytes | None:
        value: bytes | None = await self.db.fetchval(SQL["read"], name)
        return value

    async def edit(self, name: str, edit: Edit) -> bytes | None:
        while True:
            stored = await self.read(name)
            edited = edit(stored)
            if edited == stored or await self.db.fetchval(SQL["swap"], name, stored, edited):
                return edited
