"""Given these events, when that one comes, then the process is so."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from retoma.engine.rules import evolve
from retoma.status import Status
from retoma_schemas import processes as events

ID = "00000000-0000-7000-8000-000000000001"
AT = datetime(2027, 1, 1, tzinfo=UTC)
LATER = AT + timedelta(minutes=1)
ABOUT = {"at": AT, "process_id": ID}

created = events.ProcessCreated.of(ID, "order", b"{}", AT)
cancel = events.CancelRequested(**ABOUT, process_type="order", created_at=AT)
retry = events.RetryRequested(**ABOUT)
close = events.CloseRequested(**ABOUT, reason="issued by hand")


def started(claim=1, worker="a", steps=("one", "two"), **terms):
    return events.ProcessStarted(**ABOUT, worker=worker, claim=claim, steps=steps, **terms)


def completed(step="one", claim=1, worker="a", continues=True, **terms):
    return events.SubProcessCompleted(
        **ABOUT, worker=worker, claim=claim, step=step, result=step, continues=continues, **terms
    )


def failed(step="one", claim=1, retry_at=LATER):
    return events.SubProcessFailed(
        **ABOUT, worker="a", claim=claim, step=step, error="down", retry_at=retry_at
    )


def interrupted(claim=1, worker="a", crashed=True):
    return events.ProcessInterrupted(**ABOUT, worker=worker, claim=claim, crashed=crashed)


def resumed(revision):
    return events.ProcessResumed(**ABOUT, revision=revision)


def awaited(name="approved", step="one", claim=1, worker="a"):
    return events.SignalAwaited(**ABOUT, worker=worker, claim=claim, step=step, name=name, until=LATER)


def signal(name="approved", payload=None):
    return events.SignalSent(**ABOUT, name=name, payload=payload)


def given(*history, owner="a"):
    state = None
    for event in history:
        before, state = state, evolve(state, event, owner)
        assert state is not before, f"{event.type} was refused"
    return state


def refuses(state, event, owner="a"):
    return evolve(state, event, owner) is state


def test_a_process_waits_until_it_is_claimed_and_is_then_processing():
    assert given(created).status is Status.WAITING
    state = given(created, started())
    assert (state.status, state.step, state.attempt) == (Status.PROCESSING, "one", 1)


def test_only_the_first_claim_of_the_partitions_owner_counts():
    assert refuses(given(created), started(worker="b"))
    assert refuses(given(created, started()), started(worker="b"), owner="b")
    assert refuses(given(created, started(), failed()), started(claim=1))


def test_a_completed_step_claims_the_next_and_the_last_completes_the_process():
    state = given(created, started(), completed())
    assert (state.status, state.step, state.attempt, state.claim) == (Status.PROCESSING, "two", 1, 2)
    state = evolve(state, completed("two", 2), "a")
    assert (state.status, state.results) == (Status.COMPLETED, ("one", "two"))


def test_a_failure_returns_the_process_to_waiting_and_it_continues_from_that_step():
    history = (created, started(), completed(), failed("two", 2))
    state = given(*history)
    assert (state.status, state.due_at, state.error) == (Status.WAITING, LATER, "down")
    state = given(*history, resumed(4), started(3))
    assert (state.step, state.attempt, state.results) == ("two", 2, ("one",))


def test_a_failure_with_no_attempts_left_parks_and_a_retry_starts_the_count_again():
    assert given(created, started(), failed(retry_at=None)).status is Status.PARKED
    state = given(created, started(), failed(retry_at=None), retry)
    assert (state.is_ready, state.failures, state.attempt) == (True, 0, 1)


def test_a_late_resume_cannot_skip_a_back_off_or_stop_a_running_step():
    assert refuses(given(created, resumed(1), started(), failed()), resumed(1))
    assert refuses(given(created, started()), resumed(1))


def test_once_a_stale_process_is_resumed_the_old_attempts_outcome_is_ignored():
    assert refuses(given(created, started(), resumed(2)), completed())
    assert refuses(given(created, started(), resumed(2), started(2)), completed())


def test_an_earlier_owners_result_stands_but_it_is_granted_no_further_step():
    state = evolve(given(created, started()), completed(), "b")
    assert (state.is_ready, state.step, state.results) == (True, "two", ("one",))


def test_only_the_owner_can_interrupt_and_only_the_claim_that_it_saw():
    assert refuses(given(created, started()), interrupted(worker="b"))
    assert refuses(given(created, started(), completed()), interrupted(claim=1))


def test_a_crash_parks_a_process_only_if_it_ran_alone():
    state = given(created, started(), interrupted())
    assert (state.is_ready, state.crashes) == (True, 1)
    assert given(created, started(alone=True), interrupted()).status is Status.PARKED
    assert given(created, started(alone=True), interrupted(crashed=False)).is_ready


def test_the_steps_recorded_at_the_start_are_kept():
    assert given(created, started(), failed(), started(2, steps=["new", "one"])).steps == ("one", "two")


def test_a_cancel_that_overtakes_the_creation_still_counts():
    assert given(cancel).status is Status.CANCELLED
    assert refuses(given(cancel), created)


@pytest.mark.parametrize("outcome", [completed(), failed(), failed(retry_at=None), interrupted()])
def test_a_cancel_waits_for_the_running_steps_outcome(outcome):
    assert given(created, started(), cancel).status is Status.PROCESSING
    assert given(created, started(), cancel, outcome).status is Status.CANCELLED


def test_a_cancel_is_too_late_for_the_last_step():
    assert given(created, started(), completed(), cancel, completed("two", 2)).status is Status.COMPLETED


def test_a_cancel_is_refused_once_a_step_past_the_point_of_no_return_has_begun():
    assert refuses(given(created, started(), completed(cancellable=False)), cancel)
    assert refuses(given(created, started(cancellable=False), completed(), failed("two", 2)), cancel)
    assert not refuses(given(created, started(), completed(continues=False, cancellable=False)), cancel)


def test_a_stale_attempt_counts_as_a_failure():
    assert given(created, started(), resumed(2)).failures == 1


def test_a_claim_that_only_finds_the_destination_is_not_an_attempt():
    routed = events.SubProcessRouted(**ABOUT, worker="a", claim=1, step="one", destination="bank")
    state = given(created, started(), routed)
    assert (state.status, state.attempt, state.destination) == (Status.WAITING, 0, "bank")


def test_a_delayed_step_is_timed_from_when_it_began():
    delayed = events.SubProcessDelayed(at=LATER, process_id=ID, claim=1)
    assert given(created, started(), delayed).started_at == LATER
    assert refuses(given(created, started(), delayed), delayed)
    assert refuses(given(created, started(), completed()), delayed)


def test_only_the_awaited_signal_ends_a_wait():
    history = (created, started(), awaited(), signal("other"))
    assert (given(*history).awaiting, given(*history).due_at) == ("approved", LATER)
    state = given(*history, signal())
    assert (state.is_ready, state.awaiting, state.failures) == (True, None, 0)


def test_a_signal_that_comes_while_the_step_runs_is_not_slept_through():
    assert given(created, started(), signal(), awaited()).is_ready


def test_the_first_signal_of_a_name_stands_and_their_number_is_bounded():
    assert refuses(given(created, signal(payload=1)), signal(payload=2))
    assert refuses(given(created, *(signal(f"s{n}") for n in range(events.MAX_SIGNALS))), signal())
    assert refuses(given(created), signal("enrolment:face:employee-17"))


def test_a_time_out_lasts_until_its_step_completes_or_a_parked_process_is_retried():
    waited = (created, started(), awaited(), resumed(3), started(2))
    assert given(*waited, failed(claim=2), retry).waits == {"approved": LATER}
    assert given(*waited, failed(claim=2, retry_at=None), retry).waits == {}
    assert given(*waited, completed(claim=2)).waits == {}


def test_only_a_parked_process_can_be_closed_even_past_its_point_of_no_return():
    sent = (created, started(cancellable=False))
    assert refuses(given(*sent), close)
    assert refuses(given(*sent, failed()), close)
    state = given(*sent, failed(retry_at=None), close)
    assert (state.status, state.error) == (Status.CANCELLED, "issued by hand")


def test_a_paced_retry_is_left_to_the_contingency_job():
    state = given(created, started(), failed(retry_at=None), retry.model_copy(update={"paced": True}))
    assert (state.status, state.due_at) == (Status.WAITING, AT)


def test_a_signal_that_the_log_has_after_the_time_out_is_late_whatever_its_senders_clock_says():
    timed_out = (created, started(), awaited(), resumed(3).model_copy(update={"at": LATER}))
    assert given(*timed_out, signal()).signals["approved"].at == LATER
    assert given(created, started(), awaited(), signal()).signals["approved"].at == AT


def test_a_signal_is_refused_if_its_row_could_not_be_read_back():
    assert refuses(given(created), signal(payload=json.loads("[" * 199 + "1" + "]" * 199)))
    assert given(created, signal(payload=json.loads("[" * 198 + "1" + "]" * 198))).signals
