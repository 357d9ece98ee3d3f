from retoma.database import Pool
from retoma.fold import SQL


async def positions(db: Pool) -> dict[int, int]:
    """How far into each partition of the log the process table reaches."""
    return {row["partition"]: row["next_offset"] for row in await db.fetch(SQL["positions"], "processes")}
