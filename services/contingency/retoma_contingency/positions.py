from retoma.database import Pool
from retoma.fold import SQL


async def positions(db: Pool, topic: str = "processes") -> dict[int, int]:
    """How far into each partition of the log its table reaches."""
    return {row["partition"]: row["next_offset"] for row in await db.fetch(SQL["positions"], topic)}
