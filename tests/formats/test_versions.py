"""Today's code opens what each released version stored, whole, and finishes what that left in flight."""

import asyncio
import json
import sys
from contextlib import ExitStack, closing

import pytest

from retoma_simulators.gateway import Gateway
from retoma_simulators.sefaz import invoices, prepare
from tests.fiscal.support import verified
from tests.formats import since_0_2, since_0_3
from tests.formats.recording import GATEWAYS, RECORDINGS, SETTINGS
from tests.harness import until
from tests.processes.site import Site
from tests.webhooks.receiver import Receiver

PROJECTIONS = {"processes", "process_counts", "gateways", "deliveries", "pendencies", "pendency_counts"}
QUICK_SEFAZ = {f"RETOMA_FISCAL_{name}_WAIT": "0.1" for name in ("QUERY", "MAX_QUERY", "HALT", "RECEIPT")}


def as_recorded(today, recorded):
    """`today`, without the fields that have been added since."""
    if isinstance(today, dict) and isinstance(recorded, dict):
        return {name: as_recorded(today[name], recorded[name]) for name in recorded if name in today}
    if isinstance(today, list) and isinstance(recorded, list) and len(today) == len(recorded):
        return list(map(as_recorded, today, recorded, strict=True))
    return today


def rows(site, tables):
    """In the order of their first columns, which new ones come after."""
    found = {}
    for table in tables:
        listed = site.sql(f"select * from {table} as t order by t::text")
        found[table] = [row for row in listed if not (table.endswith("_counts") and row["n"] == 0)]
    return found


def assert_answers(site, answers):
    for path, recorded in answers.items():
        assert as_recorded(site.http.get(f"/v1{path}").json(), recorded) == recorded, path


def after_a_rebuild(answers, unfolded):
    """Without what was blank: an unfolded process's history and due time, and some attempts in 0.1.0."""
    del answers[f"/processes/{unfolded}/events"]
    del answers["/processes"]["items"][0]["due_at"]
    for answer in answers.values():
        for entry in answer.get("items", ()):
            if entry.get("type") == "SubProcessCompleted" and entry["attempt"] is None:
                del entry["attempt"]
    return answers


def start_sefaz(site, recording):
    data, port, control = site.folder / "sefaz", site.free_port(), site.free_port()
    site.env.update(prepare(data, port) | QUICK_SEFAZ)
    options = ["--data", data, "--port", port, "--control-port", control]
    env = {"RECORDED_SEFAZ": recording.folder / "sefaz.json"}
    command = [sys.executable, "-m", "tests.formats.sefaz", *options]
    return site.spawn("sefaz", command, control, env, wait=False)


@pytest.fixture(params=RECORDINGS, ids=lambda recording: recording.folder.name)
def recording(request):
    return request.param


@pytest.fixture
def site(deploy, recording):
    site = Site(lambda **_: deploy(env=SETTINGS, migrate=False), services=())
    asyncio.run(recording.load(site.settings))
    return site


@pytest.fixture
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


def test_the_releases_are_recorded():
    assert {recording.folder.name for recording in RECORDINGS} >= {"0.1.0", "0.2.0", "0.3.0"}


def test_a_rebuild_gives_the_rows_that_were_recorded(site, recording):
    recorded, (unfolded,) = rows(site, PROJECTIONS), site.sql("select id from intake")
    site.migrate()
    done = site.run_cli("rebuild")
    assert done.returncode == 0, done.stderr

    rebuilt = rows(site, PROJECTIONS)
    assert rebuilt["processes"].pop()["id"] == unfolded["id"]
    # The counts now include that one. The API's, below, always did.
    del recorded["process_counts"]
    assert as_recorded(rebuilt, recorded) == recorded
    site.start("reception")
    assert_answers(site, after_a_rebuild(recording.json("answers"), str(unfolded["id"])))
    assert not site.sql("select from set_aside")
    assert len(site.messages("notifications")) == len(recording.records("notifications"))


def test_it_opens_whole_and_what_was_in_flight_finishes(site, recording, receiver):
    tables = {row["tablename"] for row in site.sql("select * from pg_tables where schemaname = 'public'")}
    recorded = rows(site, tables - {"migrations"})
    site.migrate()
    assert as_recorded(rows(site, recorded), recorded) == recorded
    sefaz, is_first = start_sefaz(site, recording), recording.folder.name == "0.1.0"
    if not is_first:
        site.env.update(since_0_2.webhooks(receiver, receiver))
    site.start("reception")
    assert_answers(site, recording.json("answers"))
    order = {"content": b'{"sku": "A-1", "quantity": 2}', "headers": {"Idempotency-Key": "order-1"}}
    assert site.http.post("/v1/submit/order", **order).json()["result"] == site.http.get("/v1/order/A-1").text

    sefaz.wait_ready()
    site.start_all("processor", "contingency", "pendency")
    finish_deliveries(site, recording)
    if not is_first:
        since_0_2.check_keys(site, recording.json("keys"))
        since_0_2.send_the_last_signal(site)
    finish_processes(site, recording)
    check_invoices(site, recording, sefaz)
    if not is_first:
        since_0_2.check_the_rest(site, recording, receiver, sefaz)
    assert not site.sql("select from set_aside where source not like 'retoma/gateways/%'")


def finish_processes(site, recording):
    before = recording.json("answers")["/processes"]["items"]
    ended = [each for each in before if each["state"] in ("completed", "rejected", "cancelled")]
    in_flight = [each for each in before if each not in ended]
    assert {each["state"] for each in in_flight} == {"waiting", "processing", "parked"}
    assert {each["step"] for each in in_flight if each["type"] == "nfe"} == {None, "send", "query", "store"}
    for each in in_flight:
        if each["step"] and each["state"] != "processing":
            # A wait that has run out since the recording may be over already.
            assert site.http.post(f"/v1/processes/{each['id']}/retry").status_code in (202, 409)
    for each in in_flight:
        site.reaches(each["id"], "completed")
        assert site.steps_run(each["id"]) == (["second", "third"] if each["type"] == "scripted" else [])
    for each in ended:
        assert as_recorded(site.get(each["id"]), each) == each
        assert not site.steps_run(each["id"])


def check_invoices(site, recording, sefaz):
    ledger = site.http.get(f"{sefaz.url}/ledger").json()
    earlier = {key: protocol for _, key, protocol, *_ in recording.json("sefaz")["granted"]}
    for key in map(invoices.access_key, (1, 3, 4, 5, 100, 101)):
        (granted,) = ledger[key]["authorizations"]
        assert verified(site.http.get(f"/v1/nfe/{key}").content)["nProt"] == granted["protocol"]
        sends = [call for call in ledger[key]["calls"] if call["service"] == "authorization"]
        assert len(sends) == (key not in earlier)


def finish_deliveries(site, recording):
    def pendencies():
        return site.http.get("/v1/pendencies").json()["items"]

    with ExitStack() as stack:
        near, far = (stack.enter_context(Gateway(site.env["RETOMA_MQTT_URL"], name)) for name in GATEWAYS)
        site.http.post("/v1/pendencies/retry").raise_for_status()
        until(lambda: not pendencies())
        removed = {
            target["device"]
            for message in near.messages + far.messages
            for target in message["targets"]
            if (message["person"], message["action"]) == ("employee-3", "remove")
        }
        assert removed == {"silent", "offline"}
        held = {
            door: [each["person"] for each in it] for door, it in (near.holdings() | far.holdings()).items()
        }
        if recording.folder.name not in ("0.1.0", "0.2.0"):
            since_0_3.check_the_removal_went_first(far)
            held[since_0_3.DOOR].remove(since_0_3.PERSON)
        assert {door: people for door, people in held.items() if people and door != "grouped"} == {
            **{door: ["employee-5"] for door in ("refusing", "silent", "blocked", "offline")},
            "moved": ["employee-2"],
        }
        # Versions go on from the recorded ones.
        erased = site.http.delete("/v1/people/employee-5").json()
        until(lambda: "employee-5" not in json.dumps(near.holdings() | far.holdings()))
        assert erased["erased"]
