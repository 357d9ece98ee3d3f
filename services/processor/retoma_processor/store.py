"""The business tables that steps read and write."""

from collections.abc import Sequence

from retoma.database import Pool, queries

SQL = queries("retoma_processor", "store.sql")


async def documents(db: Pool, ids: Sequence[str]) -> dict[str, bytes]:
    return {str(row["id"]): row["body"] for row in await db.fetch(SQL["documents"], ids)}


async def publish(
    db: Pool, process_type: str, name: str, media_type: str, body: bytes, replace: bool
) -> None:
    await db.execute(SQL["publish"], process_type, name, media_type, body, replace)
