import asyncio

import asyncpg

from retoma.database import persevere


def test_a_cancel_that_the_driver_turns_into_its_own_error_still_ends_the_retries():
    async def scenario():
        calls, entered = [], asyncio.Event()

        async def transaction():
            calls.append("begin")
            entered.set()
            if len(calls) == 1:
                try:
                    await asyncio.Event().wait()
                finally:
                    raise asyncpg.InterfaceError("cannot roll back: the connection is closed")

        task = asyncio.create_task(persevere(transaction))
        await entered.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), calls

    assert asyncio.run(scenario()) == (True, ["begin"])
