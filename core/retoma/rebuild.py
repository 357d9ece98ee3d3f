"""Recreates a projection from its topic."""

from collections.abc import Callable

from retoma.fold import SQL, Fold, Partition
from retoma.log import Log
from retoma.migrate import connected
from retoma.ownership import Ownership
from retoma.projection import E, K, Projection, S
from retoma.reader import Reader
from retoma.settings import Settings

WRITE_EVERY = 8 * 2**20


async def rebuild(
    settings: Settings, projection: Projection[K, E, S], on_progress: Callable[[int, int], None]
) -> None:
    """One transaction: readers see the old rows until it ends, and a rebuild that dies changes nothing.

    Running owners wait to write meanwhile. They then find their epoch gone, and start over from here.
    """
    fold, log = Fold(projection), Log(settings)
    async with connected(settings) as (db, topics), db.transaction():
        await topics.verify(db)
        numbers = [row["partition"] for row in await db.fetch(SQL["positions"], projection.name)]
        told = {row["partition"]: row for row in await db.fetch(SQL["acquire"], projection.name, numbers, 0)}
        await db.execute(SQL["rewind"], projection.name)
        await projection.clear(db)
        ends = await topics.ends(projection.name, numbers)
        partitions = {
            number: Partition[K, E, S](number, row["among"], Ownership("", row["epoch"], None, 0), 0, {})
            for number, row in told.items()
        }
        reader = Reader(settings, settings.topic(projection.name))
        reader.assign(dict.fromkeys(numbers, 0))
        try:
            while any(p.next_offset < ends[p.number] for p in partitions.values()):
                size, untold = 0, log.batch()
                while size < WRITE_EVERY and (
                    behind := {n: p for n, p in partitions.items() if p.next_offset < ends[n]}
                ):
                    batch = fold.parse(await reader.read(), behind)
                    if not batch.entries:
                        await topics.answers()
                    _, notifications = fold.apply(batch, await projection.load(db, batch.missing))
                    # No owner got this far, and none will see these events now.
                    for cause, notification in notifications:
                        if cause.offset >= told[cause.partition.number]["next_offset"]:
                            untold.append(settings.topic("notifications"), notification)
                    size += batch.size
                    on_progress(
                        sum(min(p.next_offset, ends[n]) for n, p in partitions.items()), sum(ends.values())
                    )
                snapshots = fold.snapshot(partitions.values())
                await untold.confirmed()
                await fold.write(db, snapshots)
                fold.evict(snapshots)
        finally:
            await reader.close()
