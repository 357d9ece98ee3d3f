import asyncio
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pydantic import BaseModel, Field

from retoma import Context, InvalidInput, Park, Process, RetryLater
from retoma.engine.rules import KILLS_ITS_WORKER
from retoma.testing import AsyncSandbox, Sandbox, Stuck
from retoma_schemas.processes import MAX_DOCUMENT, MAX_SIGNAL

START = datetime(2030, 1, 1, tzinfo=UTC)


class Order(BaseModel):
    sku: str = Field(alias="SKU")


order = Process("order", input=Order, labels=lambda order: {"sku": order.sku})


@order.step(max_attempts=5)
async def reserve(ctx: Context) -> int:
    number = await ctx.shared.update("orders", lambda count: (count or 0) + 1)
    await ctx.label("number", number)
    await ctx.publish(ctx.input.sku, b"%d" % number, "text/plain", replace=False)
    return number


@order.step(cancellable=False)
def invoice(ctx: Context) -> str:
    return f"invoice {ctx.result(reserve)}"


def one_step(function, **options):
    process = Process("one")
    process.step(name="only", **options)(function)
    return process


@pytest.fixture
def sandbox():
    return Sandbox(now=START)


@pytest.fixture
def run(sandbox):
    return sandbox.submit(order, Order(SKU="A1"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


def test_the_processes_of_one_sandbox_share_values_and_files(sandbox, run):
    sandbox.shared.update("orders", lambda _: 10)
    second = sandbox.submit(order, b'{"SKU": "A1"}')
    sandbox.run()
    assert (run.results, second.result) == ({"reserve": 11, "invoice": "invoice 11"}, "invoice 12")
    assert second.labels == {"number": ["12"], "sku": ["A1"]}
    assert (sandbox.published(order, "A1"), sandbox.shared.get("orders"), sandbox.now) == (b"11", 12, START)
    assert (Sandbox().published(order, "A1"), Sandbox().shared.get("orders")) == (None, None)


def test_a_failure_replaces_the_step_and_its_back_off_is_skipped(sandbox, run):
    run.fail(reserve, times=3)
    run.fail("invoice", TimeoutError("slow"))
    sandbox.skip()
    assert (run.state, run.error) == ("waiting", "ConnectionError: injected by the test")
    sandbox.run()
    assert (run.result, run.attempts) == ("invoice 1", ["reserve"] * 4 + ["invoice"] * 2)
    assert 6 <= (sandbox.now - START).total_seconds() <= 10


def test_a_crash_repeats_the_steps_effect(sandbox, run):
    run.crash(reserve)
    sandbox.run()
    assert run.result == "invoice 2"


def test_five_crashes_park(sandbox, run):
    run.crash(invoice, times=5)
    sandbox.run()
    assert (run.state, run.error, run.attempts.count("invoice")) == ("parked", KILLS_ITS_WORKER, 5)


def test_a_missing_result_shows_its_cause_and_a_retry_goes_on(sandbox, run):
    run.fail(reserve, KeyError("stock"), times=5)
    sandbox.run()
    with pytest.raises(AssertionError, match="order parked at reserve: KeyError") as raised:
        _ = run.result
    assert isinstance(raised.value.__cause__, KeyError)
    assert run.retry()
    sandbox.run()
    assert (run.result, run.exception, run.retry()) == ("invoice 1", None, False)


def test_past_the_point_of_no_return_only_closing_ends_a_process(sandbox, run):
    early = sandbox.submit(order, {"SKU": "B2"})
    assert early.cancel()
    run.fail(invoice, Park("ask"))
    sandbox.run()
    assert (early.state, early.attempts, run.cancel()) == ("cancelled", [], False)
    assert (run.close("done by hand"), run.state, run.error) == (True, "cancelled", "done by hand")


def test_a_cancel_during_a_step_keeps_its_result(sandbox):
    process = one_step(lambda ctx: run.cancel())
    process.step(name="never")(lambda ctx: None)
    run = sandbox.submit(process)
    sandbox.run()
    assert (run.state, run.results) == ("cancelled", {"only": True})


def test_skipping_runs_each_attempt_at_its_own_time(sandbox):
    seen = []

    async def poll(ctx):
        seen.append((ctx.now() - ctx.created_at).total_seconds())
        raise RetryLater(60)

    run = sandbox.submit(one_step(poll))
    sandbox.skip(timedelta(days=1, seconds=1))
    assert seen == list(range(0, 86401, 60))
    assert (run.due_at - sandbox.now, run.reason) == (timedelta(seconds=59), "asked to wait 60 s")


def test_budgets_follow_skipped_time(sandbox):
    async def call(ctx):
        await ctx.shared.spend("calls", calls=2, seconds=3600)
        return (ctx.now() - START) // timedelta(hours=1)

    runs = [sandbox.submit(one_step(call)) for _ in range(5)]
    sandbox.run()
    assert sorted(run.result for run in runs) == [0, 0, 1, 1, 2]


def test_run_stops_at_a_signal_and_only_skip_times_it_out(sandbox):
    process = one_step(lambda ctx: ctx.signal("go", timeout=3600))
    answered, ignored = sandbox.submit(process), sandbox.submit(process)
    sandbox.run()
    assert (answered.awaiting, sandbox.now) == ("go", START)
    sandbox.skip(3599)
    assert [answered.signal("go", {"on": START.date()}), answered.signal("go", 2)] == [True, False]
    sandbox.skip(1)
    assert (answered.result, ignored.state) == ({"on": "2030-01-01"}, "parked")


def test_a_step_that_always_fails_fails_the_test_with_its_traceback(sandbox):
    sandbox.submit(one_step(lambda ctx: 1 / 0))
    with pytest.raises(Stuck) as raised:
        sandbox.run()
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_a_step_that_never_waits_cannot_hang_skip(sandbox):
    async def spin(ctx):
        raise RetryLater(0)

    sandbox.submit(one_step(spin))
    with pytest.raises(Stuck):
        sandbox.skip(1)


def test_pytests_own_failure_is_not_taken_for_the_steps(sandbox):
    sandbox.submit(one_step(lambda ctx: pytest.fail("must not be called")))
    with pytest.raises(pytest.fail.Exception, match="must not be called"):
        sandbox.run()


def test_a_steps_time_out_is_real(sandbox):
    async def hang(ctx):
        await asyncio.Future()

    run = sandbox.submit(one_step(hang, timeout=0.01, max_attempts=1))
    sandbox.run()
    assert run.error == "TimeoutError: the step took longer than its 0.01 s"


def test_mistakes_are_refused(sandbox, run):
    for document in ({"SKU": 1}, {"SKU": "x" * MAX_DOCUMENT}):
        with pytest.raises(InvalidInput):
            sandbox.submit(order, document)
    for mistake, message in [
        (lambda: run.fail("reserv"), "has no step 'reserv', only reserve, invoice"),
        (lambda: run.signal("go", "x" * MAX_SIGNAL), "at most 65536 bytes"),
        (lambda: run.signal("enrolment:face:a"), "may begin with"),
        (lambda: sandbox.people.confirm("employee-17"), "enrol it first"),
        (lambda: sandbox.skip(-1), "backwards"),
        (lambda: Sandbox(now=START.replace(tzinfo=None)), "time zone"),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()


@pytest.mark.anyio
async def test_async_steps_run_on_the_tests_own_loop():
    async def which_loop(ctx):
        return id(asyncio.get_running_loop())

    sandbox = AsyncSandbox()
    run, ordered = sandbox.submit(one_step(which_loop)), sandbox.submit(order, {"SKU": "A1"})
    run.fail("only")
    await sandbox.run()
    assert (run.result, ordered.result) == (id(asyncio.get_running_loop()), "invoice 1")
    assert await sandbox.shared.get("orders") == 1
    with pytest.raises(RuntimeError, match="use AsyncSandbox"):
        Sandbox().run()


def test_the_manuals_tests_pass():
    manual, names = (Path(__file__).parents[2] / "docs/testing.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], names)
    names["test_an_order_outlasts_an_outage"]()
    names["test_an_order_that_nobody_approves_is_parked"]()
