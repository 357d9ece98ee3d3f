"""What each thing that a step can do means for its process."""

import pytest


def test_results_keep_their_types_and_published_files_are_served(site):
    process = site.submit("order", sku="A-1", quantity=7)
    site.reaches(process, "completed", result="A-1 until day 7")
    served = site.http.get("/v1/order/A-1")
    assert (served.text, served.headers["content-type"]) == ("A-1 until day 7", "text/plain; charset=utf-8")
    assert site.http.get("/v1/order/A-2").status_code == 404


def test_a_rejection_is_final(site):
    process = site.submit(second=["reject"])
    site.reaches(process, "rejected", status=4, step="second", error="out of stock")
    assert [
        site.http.post(f"/v1/processes/{process}/{verb}").status_code for verb in ("retry", "cancel")
    ] == [409, 409]


def test_a_parked_process_goes_on_from_its_step_when_a_person_retries_it(site):
    process = site.submit(second=["park"])
    site.reaches(process, "parked", status=5, error="ask a person")
    assert site.http.post(f"/v1/processes/{process}/retry").status_code == 202
    site.reaches(process, "completed")
    assert site.steps_run(process) == ["first", "second", "second", "third"]
    told = site.records("notifications", process)
    assert [each["type"] for each in told] == ["process_parked", "process_completed"]
    assert told[0]["id"] != told[1]["id"]


def test_a_wait_is_not_a_failure_and_a_retry_cuts_it_short(site):
    process = site.submit(first=["sleep"])
    assert site.reaches(process, "waiting", attempt=1, error=None)["due_at"]
    assert site.history(process)[-1] == "SubProcessPostponed"
    site.http.post(f"/v1/processes/{process}/retry").raise_for_status()
    site.reaches(process, "completed")


def test_a_step_that_times_out_fails_and_parks_once_its_attempts_are_used_up(site):
    process = site.submit("strict", otherwise="hold:never")
    site.reaches(process, "parked", attempt=2, error="TimeoutError: the step took longer than its 0.3 s")


def test_a_plain_step_that_times_out_keeps_its_claim_until_its_thread_returns(site):
    process = site.submit("plain", second=["hold:late"])
    site.begun("second", process_id=process)
    site.reaches(site.submit(first=["fail"]), "completed")
    assert site.get(process)["state"] == "processing"
    site.open("late")
    site.reaches(process, "completed", attempt=2)
    assert [entry["what"] for entry in site.ledger(process, what=None)] == ["begin", "end"] * 3


@pytest.mark.parametrize("process_type", ["scripted", "plain"])
def test_whatever_a_step_raises_is_only_its_own_failure(site, process_type):
    processes = [
        site.submit(process_type, first=[fault]) for fault in ("garble", "exit", "cancelled", "stop", "falsy")
    ]
    for process in processes:
        site.reaches(process, "completed")
        assert site.history(process).count("SubProcessFailed") == 1
    errors = [item["error"] for item in site.http.get(f"/v1/processes/{processes[0]}/events").json()["items"]]
    (error,) = filter(None, errors)
    assert error.startswith(r"ValueError: a\x00b\ud800cc")
    assert len(error) == 2000


@pytest.mark.parametrize(
    ("result", "reason"),
    [("huge", "too large"), *((name, "cannot be stored") for name in ("object", "nan", "surrogate", "deep"))],
)
def test_a_result_that_cannot_be_stored_parks_its_process_at_once(site, result, reason):
    process = site.submit(second=[result])
    assert reason in site.reaches(process, "parked", step="second", attempt=1)["error"]


def test_a_result_with_nul_is_stored_as_it_is(site):
    process = site.submit(first=["nul"], second=["fail"], third=["nul"])
    site.reaches(process, "completed", result={"text": "a\0b", "big": 10**30})


def test_a_cancel_lets_the_running_step_finish_and_starts_no_other(site):
    process = site.submit(second=["hold:cancel"])
    site.begun("second", process_id=process)
    assert site.http.post(f"/v1/processes/{process}/cancel").json()["state"] == "processing"
    site.until(lambda: "CancelRequested" in site.history(process))
    site.open("cancel")
    site.reaches(process, "cancelled", status=6)
    assert site.history(process)[-1] == "SubProcessCompleted"
    assert site.steps_run(process) == ["first", "second"]


def test_a_cancel_is_refused_past_the_point_of_no_return(site):
    process = site.submit("strict", second=["sleep"])
    site.reaches(process, "waiting", step="second", attempt=1)
    reply = site.http.post(f"/v1/processes/{process}/cancel")
    assert reply.status_code == 409
    assert "point of no return" in reply.json()["detail"]


def test_a_destination_function_that_fails_is_the_steps_failure(site):
    site.reaches(site.submit("routed"), "waiting", error="KeyError: 'to'")
    assert "cannot name a destination" in site.reaches(site.submit("routed", to="a\0b"), "parked")["error"]
