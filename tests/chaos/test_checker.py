"""The checker, on small ledgers made by hand."""

from dataclasses import replace

import pytest

from tests.chaos.checker import check
from tests.chaos.ledgers import Attempt, Fault, Ledgers, Order

WORKER, OTHER = 100, 200


def attempt(step, number, began, ended, outcome="ok", pid=WORKER, given=1):
    """`given` is the attempt of the step before, whose result it got."""
    before = {"invoice": "reserve", "ship": "invoice"}.get(step)
    return Attempt(
        "p", 7, step, number, pid, began, before and f"p/{before}/{given}", ended, ended and outcome
    )


def notice(state="completed", result="p/ship/1"):
    return {"id": f"p:{state}", "type": f"process_{state}", "process_id": "p", "result": result}


def process(*reservations, faults=()):
    """Its later steps begin at second 50, with the result of the last of these."""
    later = [
        attempt("invoice", 1, 50, 51, pid=OTHER, given=reservations[-1].number),
        attempt("ship", 1, 52, 53),
    ]
    return Ledgers([Order(7, "p")], [], [*reservations, *later], list(faults), [notice()])


def kinds(ledgers):
    return sorted(violation.kind for violation in check(ledgers))


def fault(action, began, ended, target="processor", pid=WORKER):
    return Fault(action, target, pid, began, ended)


FIRST = attempt("reserve", 1, 10, 11)
AGAIN = attempt("reserve", 2, 40, 41, pid=OTHER)


def test_a_process_that_ran_straight_through_is_fine_even_if_its_notification_came_twice():
    assert kinds(replace(process(FIRST), notifications=[notice(), notice()])) == []


def test_an_accepted_process_with_no_ending_is_lost_or_stuck():
    assert kinds(Ledgers([Order(7, "p")])) == ["lost"]
    assert kinds(replace(process(FIRST), notifications=[])) == ["stuck"]


def test_a_second_process_for_one_key_is_one_that_no_client_knows():
    ledgers = process(FIRST)
    ledgers.attempts.append(replace(FIRST, process_id="twin"))
    assert kinds(ledgers) == ["unknown process"]


def test_a_step_must_get_the_document_of_its_own_process():
    assert kinds(process(replace(FIRST, order=8))) == ["wrong input"]


@pytest.mark.parametrize(
    ("order", "states", "expected"),
    [
        (Order(7, "p"), ["parked"], ["wrong ending"]),
        (Order(7, "p"), ["cancelled"], ["wrong ending"]),
        (Order(7, "p", "rejected"), ["completed"], ["wrong ending"]),
        (Order(7, "p", cancel_sent=True), ["cancelled"], []),
        (Order(7, "p", cancel_sent=True), ["completed"], []),
        (Order(7, "p", cancel_sent=True), ["cancelled", "completed"], ["wrong ending"]),
        (Order(7, "p", None, cancel_sent=True), [], ["stuck"]),
    ],
)
def test_a_process_ends_once_as_its_steps_or_a_cancel_say(order, states, expected):
    ledgers = replace(process(FIRST), orders=[order], notifications=[notice(state) for state in states])
    assert kinds(ledgers) == expected


@pytest.mark.parametrize("outcome", ["fail", "wait"])
def test_a_step_that_failed_or_asked_to_wait_runs_again_but_not_beside_itself(outcome):
    assert kinds(process(replace(FIRST, outcome=outcome), AGAIN)) == []
    assert kinds(process(replace(FIRST, outcome=outcome, ended=45), AGAIN)) == ["unexplained repeat"]


def test_no_fault_excuses_an_attempt_number_that_ran_twice():
    ledgers = process(FIRST, replace(AGAIN, number=1), faults=[fault("kill", 11, 12)])
    assert kinds(ledgers) == ["attempt run twice"]


@pytest.mark.parametrize(
    ("first", "faults"),
    [
        pytest.param(attempt("reserve", 1, 10, None), [fault("kill", 20, 21)], id="killed in the step"),
        pytest.param(FIRST, [fault("kill", 11.1, 12)], id="killed before Kafka had the outcome"),
        pytest.param(replace(FIRST, ended=45), [fault("freeze", 20, 45)], id="frozen in the step"),
        pytest.param(
            FIRST,
            [fault("kill", 10, 30, "kafka", 1), fault("kill", 25, 26)],
            id="killed while Kafka was away",
        ),
        pytest.param(FIRST, [fault("freeze", 11, 14), fault("kill", 15, 16)], id="frozen, and then killed"),
    ],
)
def test_a_repeat_is_explained_by_the_loss_of_the_worker_that_held_the_step(first, faults):
    assert kinds(process(first, AGAIN, faults=faults)) == []


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param([], id="nothing"),
        pytest.param([fault("restart", 10.5, 20)], id="SIGTERM"),
        pytest.param([fault("freeze", 10.5, 14)], id="a short freeze"),
        pytest.param([fault("rebuild", 10.5, 20, "rebuild", None)], id="a rebuild"),
        pytest.param([fault("kill", 10.5, 30, "kafka", 1)], id="Kafka"),
        pytest.param([fault("freeze", 10.5, 30, "postgres", 1)], id="PostgreSQL"),
        pytest.param([fault("kill", 10.5, 20, pid=OTHER)], id="another worker"),
        pytest.param([fault("kill", 14, 20)], id="a kill long after the step"),
        pytest.param([fault("freeze", 0, 7)], id="a freeze long before the step"),
        pytest.param(
            [fault("kill", 10, 30, "postgres", 1), fault("kill", 25, 26)], id="a kill without PostgreSQL"
        ),
    ],
)
def test_nothing_else_explains_a_repeat(faults):
    assert kinds(process(FIRST, AGAIN, faults=faults)) == ["unexplained repeat"]


def test_a_kill_does_not_explain_a_repeat_that_came_before_it():
    ledgers = process(attempt("reserve", 1, 10, None), AGAIN, faults=[fault("kill", 42, 43)])
    assert kinds(ledgers) == ["unexplained repeat"]


def test_a_worker_that_wakes_may_run_the_step_that_it_was_granted_and_no_other():
    freeze, granted = fault("freeze", 20, 60), attempt("reserve", 1, 60.1, 60.2)
    assert kinds(process(granted, AGAIN, faults=[freeze])) == []
    assert "late attempt" in kinds(process(granted, AGAIN))
    assert "late attempt" in kinds(process(attempt("reserve", 1, 70, 71), AGAIN, faults=[freeze]))
    second, accepted = attempt("reserve", 2, 60.3, 60.4), replace(AGAIN, number=3)
    assert kinds(process(replace(granted, outcome="fail"), second, accepted, faults=[freeze])) == [
        "late attempt"
    ]


def test_no_fault_excuses_a_new_attempt_once_the_next_step_has_begun():
    ledgers = process(FIRST, faults=[fault("freeze", 11, 60)])
    ledgers.attempts.append(attempt("reserve", 2, 60.1, 60.2))
    assert kinds(ledgers) == ["late attempt", "wrong result"]


def test_only_the_result_of_the_last_attempt_is_handed_on():
    ledgers = process(FIRST, faults=[fault("freeze", 11, 45)])
    ledgers.attempts.append(AGAIN)
    assert kinds(ledgers) == ["wrong result"]
    assert kinds(process(replace(FIRST, outcome="fail"))) == ["wrong result"]
    assert kinds(replace(process(FIRST), notifications=[notice(result="p/ship/2")])) == ["wrong result"]


@pytest.mark.parametrize("skipped", range(3))
def test_no_step_is_skipped(skipped):
    ledgers = process(FIRST)
    del ledgers.attempts[skipped]
    assert kinds(ledgers) == ["wrong result"]


def test_a_device_holds_what_was_last_asked_for_and_nothing_else():
    asked = {("door-1", "employee-1"): "new"}
    assert kinds(Ledgers(asked=asked, held=asked)) == []
    for held in ({}, {("door-1", "employee-1"): "old"}, asked | {("door-2", "employee-1"): "new"}):
        assert kinds(Ledgers(asked=asked, held=held)) == ["wrong holding"]


def test_a_service_that_ends_unasked_and_a_bad_reply_are_violations():
    assert kinds(Ledgers(faults=[fault("crash", 1, 1)], complaints=["500"])) == ["bad reply", "crash"]
    assert kinds(Ledgers(faults=[fault("not ready", 1, 1)])) == ["not ready"]


def test_a_rebuild_may_fail_only_if_a_server_went_away_under_it():
    failed = fault("failed rebuild", 10, 20, "rebuild", None)
    assert kinds(Ledgers(faults=[failed, fault("kill", 15, 25, "postgres", 1)])) == []
    assert kinds(Ledgers(faults=[failed, fault("kill", 21, 25, "postgres", 1)])) == ["crash"]
