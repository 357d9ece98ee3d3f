from retoma.testing import Sandbox
from tests.processes.site import Site
from tests.testing.journey import journey, stumble

DOCUMENT, ANSWER = b'{"name": "far"}', {"yes": [1.5, None]}
# What differs by nature: times, ids, and who asked.
OWN = {"at", "until", "retry_at", "process_id", "worker", "by"}


def in_a_sandbox():
    sandbox = Sandbox()
    run = sandbox.submit(journey, DOCUMENT)
    sandbox.skip()
    sandbox.skip(run.due_at - sandbox.now)
    run.crash(stumble)
    sandbox.skip(60)
    assert not run.cancel()
    run.signal("answer", ANSWER)
    sandbox.run()
    run.retry()
    sandbox.run()
    return sandbox, run


def on_real_services(deploy):
    site = Site(deploy, RETOMA_APP="tests.testing.journey", RETOMA_INSTANCE_ID="one", JOURNEY_KILLS=1)
    # Until the processor has taken its partitions over, nothing starts on demand.
    site.until(
        lambda: all(row["owner"] for row in site.sql("select * from positions where topic = 'processes'"))
    )
    process = site.http.post("/v1/submit/journey", content=DOCUMENT).json()["id"]
    site.until(lambda: not site.services["processor"].running)
    site.start("processor")
    site.reaches(process, "waiting", awaiting="answer")
    assert site.http.post(f"/v1/processes/{process}/cancel").status_code == 409
    site.http.post(f"/v1/processes/{process}/signals/answer", json=ANSWER).raise_for_status()
    site.reaches(process, "parked")
    site.http.post(f"/v1/processes/{process}/retry").raise_for_status()
    return site, site.reaches(process, "completed")


def essence(events):
    return [{name: value for name, value in event.items() if name not in OWN} for event in events]


def test_a_sandbox_records_the_history_that_the_real_services_do(deploy):
    (sandbox, run), (site, real) = in_a_sandbox(), on_real_services(deploy)
    assert run.result == real["result"] == [4, ANSWER, "4 calls"]
    assert (run.labels, run.step, run.folded.attempt) == (real["labels"], real["step"], real["attempt"])
    assert sandbox.published(journey, "receipt") == site.http.get("/v1/journey/receipt").content
    assert [event.type for event in run.events] == site.history(real["id"])
    # The log also holds copies that changed nothing.
    logged = iter(essence(site.records("processes", real["id"])))
    for event in essence(event.model_dump(mode="json") for event in run.events):
        assert event in logged
