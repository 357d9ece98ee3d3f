"""Shared values, budgets and pauses: the same tests in memory and on PostgreSQL."""

import asyncio
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retoma import Park, RetryLater
from retoma.database import open_pool
from retoma.outcomes import AwaitSignal
from retoma.shared import MAX_VALUE, MemoryRecords, Shared
from retoma_processor.records import PostgresRecords


class Clock:
    time = datetime(2027, 1, 4, tzinfo=UTC)

    def __call__(self):
        return self.time

    def skip(self, seconds):
        self.time += timedelta(seconds=seconds)


@pytest.fixture(scope="module")
def database(deploy_for_module):
    return deploy_for_module()


@pytest.fixture(params=["memory", "postgres"])
def workers(request):
    """Runs an async function with two workers' views of the same values, and their clock."""
    database = request.getfixturevalue("database") if request.param == "postgres" else None

    async def with_workers(test):
        clock, records = Clock(), [MemoryRecords()] * 2
        async with AsyncExitStack() as stack:
            if database:
                pools = [await stack.enter_async_context(await open_pool(database.settings)) for _ in records]
                await pools[0].execute("truncate shared")
                records = [PostgresRecords(pool) for pool in pools]
            await test(*(Shared(each, clock) for each in records), clock)

    return lambda test: asyncio.run(with_workers(test))


async def wait_of(attempt):
    with pytest.raises(RetryLater) as waiting:
        await attempt
    return round(waiting.value.after, 3)


def test_no_update_is_lost(workers):
    @workers
    async def _(one, other, clock):
        async def count(shared, order):
            for name in order * 5:
                await shared.update(name, lambda value: (value or 0) + 1)

        await asyncio.gather(*(count(*each) for each in [(one, "abc"), (other, "cba"), (other, "bca")] * 20))

        assert await one.get_many(["a", "b", "c", "d"]) == [300, 300, 300, None]


def test_a_bad_update_stores_nothing_and_harms_no_other(workers):
    @workers
    async def _(one, other, clock):
        outcomes = await asyncio.gather(
            one.update("a", lambda _: 1),
            one.update("a", lambda _: 1 / 0),
            one.update("a", lambda _: "x" * MAX_VALUE),
            one.update("a", lambda _: next(iter([]))),
            one.update("a\0", lambda _: 1),
            one.update("a" * 3000, lambda _: 1),
            one.update("a", lambda value: value + 1),
            return_exceptions=True,
        )

        assert [type(each) for each in outcomes] == [
            int,
            ZeroDivisionError,
            Park,
            RuntimeError,
            Park,
            Park,
            int,
        ]
        assert await other.get("a") == 2
        assert (await other.update("a", lambda _: None), await one.get("a")) == (None, None)


def test_a_budget_holds_over_all_workers_and_comes_back_with_time(workers):
    @workers
    async def _(one, other, clock):
        await one.spend("api", calls=10, seconds=60)
        clock.skip(20)
        attempts = [shared.spend("api", calls=10, seconds=60) for shared in (one, other) * 20]

        outcomes = await asyncio.gather(*attempts, return_exceptions=True)

        assert [each.after for each in outcomes if isinstance(each, RetryLater)] == [40] * 31
        clock.skip(40)
        ticket = await other.spend("api", calls=10, seconds=60)
        assert await wait_of(one.spend("api", calls=10, seconds=60)) == 20
        await one.refund("api", ticket)
        await one.spend("api", calls=10, seconds=60)


def test_a_pause_holds_for_all_until_it_ends_or_is_ended(workers):
    @workers
    async def _(one, other, clock):
        await one.pause("api", 100, "blocked")
        await one.pause("api", 10, "a shorter one")
        await other.wait_out("another")
        clock.skip(40)

        with pytest.raises(RetryLater, match="blocked") as waiting:
            await other.wait_out("another", "api")
        assert waiting.value.after == 60
        clock.skip(60)
        await other.wait_out("api")
        await one.pause("api", 100, "again")
        await other.resume("api")
        await one.wait_out("api")


def test_a_spread_budget_lasts_its_window():
    async def gaps(shared, clock):
        for _ in range(8):
            await shared.spend("key", calls=9, seconds=3600, spread=True)
            clock.skip(
                0.001 + (gap := await wait_of(shared.spend("key", calls=9, seconds=3600, spread=True)))
            )
            yield gap

    async def run(clock):
        return [gap async for gap in gaps(Shared(MemoryRecords(), clock), clock)]

    assert asyncio.run(run(Clock())) == [0.781, 3.125, 12.5, 50, 200, 800, 800, 800]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 6), st.booleans(), st.lists(st.integers(0, 40), min_size=20, max_size=60))
def test_no_window_ever_holds_more_than_its_calls(calls, spread, gaps):
    async def granted(clock):
        shared, times = Shared(MemoryRecords(), clock), []
        for gap in gaps:
            clock.skip(gap)
            try:
                times.append(await shared.spend("api", calls=calls, seconds=60, spread=spread))
            except RetryLater as waiting:
                if gap % 2:
                    clock.skip(waiting.after + 0.001)
                    times.append(await shared.spend("api", calls=calls, seconds=60, spread=spread))
        return times

    times = asyncio.run(granted(Clock()))

    assert all(later - first >= 60 for first, later in zip(times, times[calls:], strict=False))


@pytest.mark.parametrize("fault", [SystemExit(1), AwaitSignal("approved", Clock.time)])
def test_whatever_a_change_raises_reaches_its_own_step_alone(fault):
    class Table:
        async def fetch(self, *_):
            return []

    def change(_):
        raise fault

    async def update(shared):
        with pytest.raises(type(fault)):
            await shared.update("one", change)

    async def both():
        shared = Shared(PostgresRecords(Table()))
        assert await asyncio.wait_for(asyncio.gather(update(shared), shared.get("other")), 30) == [None, None]

    asyncio.run(both())
