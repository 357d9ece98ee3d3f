"""The rules of waiting for an enrolment."""

import asyncio
from datetime import timedelta

import pytest

from retoma import EnrolmentFailed, Process
from retoma.testing import Sandbox
from tests.waits.app import doors

PERSON = "employee-17"


@pytest.fixture
def sandbox():
    sandbox = Sandbox()
    sandbox.people.enrol(PERSON, ["a", "b"])
    return sandbox


@pytest.fixture
def run(sandbox):
    run = sandbox.submit(doors, {"person": PERSON, "catch": True, "timeout": 10**7})
    sandbox.run()
    return run


def test_months_of_waiting_are_one_event(sandbox, run):
    sandbox.people.confirm(PERSON, "b")
    sandbox.skip(timedelta(days=90))
    assert [event.type for event in run.events] == ["ProcessCreated", "ProcessStarted", "SignalAwaited"]
    sandbox.skip(timedelta(days=90))
    assert run.result == {"timed_out": ["a"]}


def test_a_new_photo_must_be_confirmed_again(sandbox, run):
    sandbox.people.confirm(PERSON, "a")
    sandbox.people.enrol(PERSON, ["a", "b"])
    sandbox.people.confirm(PERSON, "b")
    sandbox.run()
    assert run.state == "waiting"
    sandbox.people.confirm(PERSON)
    sandbox.run()
    assert run.result == ["a", "b"]


def test_one_give_up_ends_the_wait(sandbox, run):
    sandbox.people.give_up(PERSON, "b", error="no_face")
    sandbox.run()
    assert run.result == {"gave_up": ["b"]}


def test_a_give_up_that_is_gone_a_moment_later_does_not_count(sandbox):
    sandbox.people.give_up(PERSON)
    run = sandbox.submit(doors, {"person": PERSON})
    sandbox.skip(1)
    sandbox.people.confirm(PERSON)
    sandbox.run()
    assert run.result == ["a", "b"]


def test_the_erased_differ_from_the_unknown(sandbox, run):
    sandbox.people.erase(PERSON)
    stranger = sandbox.submit(doors, {"person": "nobody", "catch": True})
    sandbox.run()
    assert (run.result, stranger.result) == ({"erased": []}, {"unknown": []})


def test_a_step_that_waits_twice_keeps_each_time_out(sandbox):
    process = Process("pair")
    sandbox.people.enrol("employee-18", ["a"])

    @process.step()
    async def both(ctx):
        late = []
        for person in (PERSON, "employee-18"):
            try:
                await ctx.enrolment(person, timeout=60)
            except EnrolmentFailed:
                late.append(person)
        return late

    run = sandbox.submit(process)
    sandbox.skip(119)
    assert run.awaiting == "enrolment:face:employee-18"
    sandbox.skip(1)
    assert run.result == [PERSON, "employee-18"]


def test_a_wait_inside_a_task_group_is_still_a_wait(sandbox):
    process = Process("together")
    sandbox.people.enrol("employee-18", ["c"])

    @process.step()
    async def both(ctx):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(ctx.enrolment(person)) for person in (PERSON, "employee-18")]
        return [task.result() for task in tasks]

    run = sandbox.submit(process)
    for person in ("employee-18", PERSON):
        sandbox.run()
        assert (run.state, run.error) == ("waiting", None)
        sandbox.people.confirm(person)
    sandbox.run()
    assert run.result == [["a", "b"], ["c"]]


@pytest.mark.parametrize("asked", [{"person": "a:b"}, {"person": 17}, {"timeout": -1}, {"timeout": "1"}])
def test_a_wait_that_cannot_be_meant_parks(sandbox, asked):
    run = sandbox.submit(doors, {"person": PERSON} | asked)
    sandbox.run()
    assert (run.state, run.error[:28]) == ("parked", "Cannot wait for the template")
