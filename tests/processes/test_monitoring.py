import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from retoma.database import open_pool
from retoma.set_aside import Unreadable, set_aside
from tests.harness import ROOT
from tests.processes.site import SERVICES, Site

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def collector():
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            export = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            server.spans += [s for r in export.resource_spans for scope in r.scope_spans for s in scope.spans]
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server, ThreadPoolExecutor(1) as thread:
        server.spans = []
        thread.submit(server.serve_forever)
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def site(deploy_for_module, collector):
    return Site(
        deploy_for_module,
        (*SERVICES, "pendency"),
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.server_port}",
        OTEL_BSP_SCHEDULE_DELAY=50,
    )


def families(service):
    return list(text_string_to_metric_families(httpx.get(f"{service.url}/metrics", trust_env=False).text))


def metric(service, name, **labels):
    samples = [sample for family in families(service) for sample in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def test_one_trace_runs_from_the_request_through_each_attempt(site, collector):
    headers = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
    reply = site.http.post("/v1/submit/scripted", json={"second": ["fail"]}, headers=headers)

    def all_five():
        spans = sorted(
            (s for s in collector.spans if s.trace_id.hex() == TRACE), key=lambda s: s.start_time_unix_nano
        )
        return len(spans) == 5 and spans

    request, *attempts = site.until(all_five)
    assert (request.name, request.parent_span_id.hex()) == ("submit scripted", CALLER)
    assert {span.parent_span_id for span in attempts} == {request.span_id}
    assert [(span.name, span.status.message) for span in attempts] == [
        ("scripted/first", ""),
        ("scripted/second", "ConnectionError"),
        ("scripted/second", ""),
        ("scripted/third", ""),
    ]
    assert reply.json()["id"] in [attribute.value.string_value for attribute in attempts[0].attributes]


@pytest.mark.parametrize("process_type", ["scripted", "plain"])
def test_what_a_step_logs_is_json_with_its_process(site, process_type):
    process_id = site.submit(process_type, second=["log"])
    site.reaches(process_id, "completed")
    lines = [json.loads(line) for line in site.services["processor"].log.read_text().splitlines()]
    assert [(line["event"], line["step"]) for line in lines if line.get("process_id") == process_id] == [
        ("running low", "second")
    ]


def test_metrics_tell_of_attempts_and_of_what_waits(site):
    site.reaches(site.submit("patient", first=["park"]), "parked")
    site.reaches(site.submit("patient", first=["sleep"]), "waiting", attempt=1)
    processor, contingency = site.services["processor"], site.services["contingency"]
    site.until(lambda: metric(processor, "retoma_attempts_total", type="patient") == 2)
    assert metric(processor, "retoma_step_seconds_count", type="patient", step="first") == 2
    site.until(lambda: metric(contingency, "retoma_processes", type="patient", state="parked") == 1)
    site.until(lambda: 0 < metric(contingency, "retoma_oldest_waiting_seconds", type="patient") < 300)


def test_projection_lag_counts_what_the_table_lacks(site):
    def lag():
        return metric(site.services["contingency"], "retoma_projection_lag_records", topic="pendencies")

    site.services["pendency"].stop()
    site.until(lambda: metric(site.services["contingency"], "retoma_connected", to="Kafka"))
    for _ in range(20):
        site.produce("pendencies", "gateway", "not an event")
    site.until(lambda: lag() >= 20)
    site.services["pendency"].start()
    site.until(lambda: lag() == 0)


def test_a_record_that_is_set_aside_raises_its_counter_from_zero_and_only_once(deploy):
    def counted(transport):
        return REGISTRY.get_sample_value("retoma_set_aside_total", {"transport": transport})

    async def read_twice(settings):
        async with await open_pool(settings) as db:
            for _ in range(2):
                await set_aside(db, "kafka", [Unreadable("notifications", "0/7", "not JSON", b"x")])

    before = counted("kafka")
    assert None not in (before, counted("mqtt"))
    asyncio.run(read_twice(deploy().settings))
    assert counted("kafka") == before + 1


def test_alerts_and_the_manual_name_only_metrics_that_a_service_has(site):
    (group,) = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    text = " ".join(rule["expr"] for rule in group["rules"]) + (ROOT / "docs/monitoring.md").read_text()
    named = {name.removesuffix("_total") for name in re.findall(r"\bretoma_\w+", text)}
    site.services["pendency"].wait_ready()
    assert named <= {family.name for service in site.services.values() for family in families(service)}
