"""Files that are published at the same time share commits, and not their faults."""

import asyncio

from retoma.database import open_pool
from retoma_processor.store import Store


def test_each_file_of_a_group_is_stored_as_if_alone(deploy):
    settings = deploy().settings
    files = [
        ("kept", b"first", True),
        ("kept", b"second", False),
        ("text", "not bytes", True),
        ("replaced", b"first", True),
        ("large", bytes(5 * 2**20), True),
        ("replaced", b"second", True),
    ]

    async def publish_all():
        async with await open_pool(settings) as db:
            store = Store(db)
            work = (
                store.publish("order", name, "text/plain", body, replace) for name, body, replace in files
            )
            outcomes = await asyncio.gather(*work, return_exceptions=True)
            return outcomes, {name: await store.published("order", name) for name, _, _ in files}

    outcomes, stored = asyncio.run(publish_all())

    assert [type(each) for each in outcomes if each] == [TypeError]
    assert stored == {"kept": b"first", "text": None, "replaced": b"second", "large": files[4][1]}
