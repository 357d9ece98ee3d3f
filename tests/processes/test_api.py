"""Reception, as a client meets it."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.processes.site import Site

MIB = 2**20


def problem(reply):
    assert reply.headers["content-type"] == "application/problem+json"
    assert reply.json()["status"] == reply.status_code
    return reply.status_code, reply.json()["detail"]


@pytest.mark.parametrize("header", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}])
@pytest.mark.parametrize("path", ["/v1/submit/scripted", "/v1/stats", "/v1/people/a", "/v1/order/x"])
def test_calls_need_the_api_key(site, header, path):
    assert problem(httpx.post(site.url + path, headers=header, json={}, trust_env=False))[0] == 401


def test_every_service_has_health_and_metrics(site):
    for service in site.services.values():
        for path in ("/healthz", "/readyz", "/metrics"):
            assert httpx.get(service.url + path, trust_env=False).status_code == 200


def test_a_caller_who_waits_gets_the_result_and_then_reads_the_same(site):
    reply = site.http.post("/v1/submit/scripted", json={}, headers={"Prefer": "respond-async, wait=60"})
    assert (reply.status_code, reply.json()["result"]) == (200, {"step": "third"})
    assert site.get(reply.json()["id"]) == reply.json()


def test_a_wait_that_runs_out_gives_202(site):
    reply = site.http.post("/v1/submit/scripted", json={"first": ["sleep"]}, headers={"Prefer": "wait=0.3"})
    assert (reply.status_code, reply.json()["result"]) == (202, None)


def test_a_repeated_idempotency_key_gives_the_same_process(site):
    def post(body=b"{}", process_type="scripted", **headers):
        return site.http.post(
            f"/v1/submit/{process_type}", content=body, headers={"Idempotency-Key": "k1"} | headers
        )

    with ThreadPoolExecutor(16) as threads:
        (process,) = {reply.json()["id"] for reply in threads.map(lambda _: post(), range(32))}
    assert post(Prefer="wait=60").status_code == 200
    assert site.steps_run(process) == ["first", "second", "third"]
    assert problem(post(b'{"a": 1}'))[0] == 422
    assert post(process_type="plain").json()["id"] != process


@pytest.mark.parametrize(
    ("process_type", "body", "status", "words"),
    [
        ("scripted", b"", 422, "not valid UTF-8 JSON"),
        ("scripted", b'{"a": ', 422, "line 1 column"),
        ("scripted", b'{"a": NaN}', 422, "JSON"),
        ("scripted", b'"\\ud800"', 422, "JSON"),
        ("scripted", b'"a\0b"', 422, "control character"),
        ("scripted", '"ação"'.encode("latin-1"), 422, "UTF-8"),
        ("scripted", b"[" * 100_000, 422, "recursion limit"),
        ("scripted", b" " * (MIB + 1), 413, "limit"),
        ("order", b'{"sku": "A", "quantity": "many"}', 422, "quantity"),
        ("memo", b"hello", 422, "begins with"),
        ("memo", b"note:ascii\xff", 422, "can't decode"),
        ("memo", b"note:" + b"\1" * (MIB - 5), 413, "too large for the log"),
        ("no%00such", b"{}", 404, "Known types: memo"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_input_is_refused_with_its_cause(site, process_type, body, status, words):
    before = site.sql("select count(*) from documents")
    refusal = problem(site.http.post(f"/v1/submit/{process_type}", content=body))
    assert refusal[0] == status
    assert words in refusal[1]
    assert site.sql("select count(*) from documents") == before


def test_an_oversized_body_is_refused_even_if_it_does_not_say_its_size(site):
    assert problem(site.http.post("/v1/submit/scripted", content=(b" " * MIB for _ in range(3))))[0] == 413


@pytest.mark.parametrize(
    ("process_type", "body"),
    [
        ("scripted", b'\xef\xbb\xbf{"a": "\\u0000"}\r\n'),
        ("scripted", b'{"a":"' + b'\\"' * (MIB // 2 - 4) + b'"}'),
        ("memo", b"note:a\xe7\xe3o\0"),
    ],
    ids=["bom-and-nul", "largest", "latin-1"],
)
def test_an_awkward_document_is_processed_and_kept_byte_for_byte(site, process_type, body):
    reply = site.http.post(f"/v1/submit/{process_type}", content=body, headers={"Prefer": "wait=60"})
    assert reply.json()["state"] == "completed"
    assert site.http.get(f"/v1/processes/{reply.json()['id']}/document").content == body


def test_a_batch_answers_for_each_line(site):
    lines = [
        '{"key": "b1", "input": {"price": 1.10}}',
        "",
        '{"input": ',
        '{"key": "b1", "input": {"price": 1.10}}',
        '{"key": "b1", "input": {}}',
        '{"key": "a\\u0000", "input": {}}',
        '{"imput": {}}',
        '{"input": ' + "[" * 100_000,
    ]
    items = site.http.post("/v1/submit/scripted/batch", content="\ufeff" + "\r\n".join(lines)).json()["items"]
    statuses = {1: 202, 3: 422, 4: 202, 5: 422, 6: 400, 7: 422, 8: 422}
    assert {item["line"]: item["status"] for item in items} == statuses
    assert all(bool(item["id"]) != bool(item["error"]) for item in items)
    assert items[0]["id"] == items[2]["id"]
    assert site.http.get(f"/v1/processes/{items[0]['id']}/document").text == '{"price": 1.10}'
    assert problem(site.http.post("/v1/submit/scripted/batch", content='{"input": 1}\n' * 10_001))[0] == 413


def test_lists_page_through_every_match_once(site):
    wanted = site.submit_many(25, "patient", first=["reject"])
    site.until(lambda: site.counts().get("rejected", 0) >= 25)
    seen, query = [], {"type": "patient", "status": "rejected", "limit": 10}
    while query.get("cursor", "") is not None:
        page = site.http.get("/v1/processes", params=query).json()
        seen += [item["id"] for item in page["items"]]
        query["cursor"] = page["next"]
    assert seen == wanted[::-1]
    first = site.http.get(f"/v1/processes/{wanted[0]}/events?limit=2").json()
    rest = site.http.get(f"/v1/processes/{wanted[0]}/events?cursor={first['next']}").json()
    assert [item["revision"] for item in first["items"] + rest["items"]] == list(
        range(1, len(site.history(wanted[0])) + 1)
    )


@pytest.mark.parametrize(
    ("path", "status"),
    [
        (f"/v1/processes/{uuid.UUID(int=1)}", 404),
        ("/v1/processes/%00/events", 404),
        ("/v1/processes?type=%00", 422),
        ("/v1/processes?status=9", 422),
        ("/v1/processes?cursor=x", 422),
        ("/v1/processes?limit=0", 422),
        ("/v1/order/%00", 422),
        ("/v1/nothing", 404),
        ("/v1/submit/scripted", 405),
    ],
)
def test_a_bad_question_gets_a_problem_document(site, path, status):
    assert problem(site.http.get(path))[0] == status


def test_an_unreadable_record_is_set_aside_and_its_partition_goes_on(site):
    process = site.submit(second=["hold:junk"])
    site.begun("second", process_id=process)
    cancel = {"type": "CancelRequested", "process_id": process, "process_type": "scripted"}
    cancel |= {"at": "2027-01-01T00:00:00Z", "created_at": "2027-01-01T00:00:00Z"}
    junk = [
        b"\xff\0",
        None,
        b"[]",
        {"type": "Unheard"},
        cancel | {"process_type": "a\0"},
        cancel | {"schema_version": 2},
    ]
    for value in [*junk, cancel | {"at": "9999-12-31T23:59:59-23:00"}]:
        site.produce("processes", process, value)
    site.open("junk")
    site.reaches(process, "completed")
    items = site.http.get("/v1/set-aside").json()["items"]
    assert len(items) == site.http.get("/v1/stats").json()["set_aside"] == 7
    assert (items[-1]["payload"], items[-1]["source"]) == ("\\xff\0", f"{site.prefix}.processes")
    metrics = httpx.get(site.services["processor"].url + "/metrics", trust_env=False).text
    assert 'retoma_set_aside_total{transport="kafka"} 7.0' in metrics


def test_past_the_backlog_limit_only_that_type_is_refused(deploy):
    site = Site(deploy, RETOMA_MAX_BACKLOG=3)
    body = json.dumps({"first": ["hold:full"]})

    def post(key):
        return site.http.post("/v1/submit/scripted", content=body, headers={"Idempotency-Key": key})

    first = [post(key).json()["id"] for key in "abc"]
    refused = post("d")
    assert (problem(refused)[0], refused.headers["retry-after"]) == (429, "10")
    assert post("a").json()["id"] == first[0]
    site.reaches(site.submit("plain"), "completed")
    site.open("full")
    site.until(lambda: post("d").status_code == 202)


def test_a_batch_sent_again_with_its_idempotency_key_makes_no_new_processes(site):
    def post():
        lines = '{"input": {}}\n' * 2
        reply = site.http.post("/v1/submit/scripted/batch", content=lines, headers={"Idempotency-Key": "lot"})
        return [item["id"] for item in reply.json()["items"]]

    assert len(set(first := post())) == 2
    assert post() == first


def test_empty_filters_and_curls_content_type_are_understood(site):
    assert site.http.get("/v1/processes?status=&type=&cursor=").status_code == 200
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert site.http.put("/v1/devices/d1", content='{"gateway": "g"}', headers=form).status_code == 200
