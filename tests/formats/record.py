"""Records what a released version stores: `python -m tests.formats.record COMMIT`.

That commit's own code runs, on real servers and against its own simulator, and is killed in mid-work.
"""

import base64
import json
import sqlite3
import subprocess
import sys
import tempfile
import tomllib
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import httpx

from retoma.topics import VITAL
from retoma_simulators.gateway import Gateway
from retoma_simulators.gateway.photos import photo
from retoma_simulators.sefaz import invoices, pki
from tests.conftest import running_servers
from tests.formats import since_0_2, since_0_3
from tests.formats.recording import GATEWAYS, SETTINGS, VERSIONS
from tests.harness import ROOT, Deployment, clean_environment, until
from tests.pendencies.site import QUICK
from tests.processes.site import Site, holding
from tests.webhooks.receiver import Receiver

# For each invoice, what SEFAZ does in place of its work, and where that leaves the process.
INVOICES = [
    ([], "completed", {}),
    ([("authorization", "cstat", 598)], "rejected", {}),
    ([("authorization", "cstat", 204), ("query", "cstat", 108)], "waiting", {"step": "query", "attempt": 1}),
    (
        [("authorization", "drop_reply", None), ("query", "cstat", 108)],
        "waiting",
        {"step": "query", "attempt": 1},
    ),
    ([("authorization", "cstat", 108)], "waiting", {"step": "send", "attempt": 1}),
]


def check_out(commit, folder):
    """Gives its version, and the PYTHONPATH that puts its packages before today's."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    project = tomllib.loads((folder / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    return project["project"]["version"], ":".join(str((folder / each).parent) for each in packages)


def start_sefaz(deployment, data):
    # An invoice in flight carries its certificate, which must outlast the project.
    folder = pki.ensure(data)
    (folder / f"{invoices.ISSUER}.pfx").write_bytes(pki.issue(folder, invoices.ISSUER, timedelta(2_000_000)))
    port, control = deployment.free_port(), deployment.free_port()
    options = ["--data", data, "--port", port, "--control-port", control]
    sefaz = deployment.spawn("sefaz", [sys.executable, "-m", "retoma_simulators.sefaz", *options], control)
    code = "import json, pathlib, retoma_simulators.sefaz as s\n"
    code += f"print(json.dumps(s.prepare(pathlib.Path({str(data)!r}), {port})))"
    env = clean_environment() | deployment.env
    deployment.env |= json.loads(subprocess.check_output([sys.executable, "-c", code], env=env))
    return sefaz.url


def play_doors(site):
    def call(method, path, body=None):
        return site.http.request(method, f"/v1{path}", json=body).raise_for_status().json()

    def enrol(number, *doors, kind="card", data=b"a card"):
        body = {"name": "Test Person Ação", "data": base64.b64encode(data).decode(), "devices": doors}
        call("PUT", f"/people/employee-{number}/templates/{kind}", body)

    def confirmed(number):
        until(lambda: all(each["confirmed"] for each in call("GET", f"/people/employee-{number}")["devices"]))

    def pendency(**wanted):
        until(lambda: any(wanted.items() <= each.items() for each in call("GET", "/pendencies")["items"]))

    near, far = (Gateway(site.env["RETOMA_MQTT_URL"], name) for name in GATEWAYS)
    for door in ("good", "refusing", "silent", "blocked", "deleted", "moved"):
        call("PUT", f"/devices/{door}", {"gateway": near.id})
    call("PUT", "/devices/offline", {"gateway": far.id})
    with near:
        with far:
            enrol(1, "good", kind="face", data=photo(0, 0))
            enrol(2, "good", "deleted", "moved")
            enrol(3, "good", "silent", "offline")
            enrol(4, "good")
            enrol(7, since_0_3.DOOR)
            for number in (1, 2, 3, 4, 7):
                confirmed(number)
        until(lambda: call("GET", "/devices/offline")["gateway_online"] is False)
        near.set_behaviour("refusing", "fail", "no_face")
        near.set_behaviour("blocked", "fail", "bad_credentials")
        near.set_behaviour("silent", "silent")
        call("DELETE", "/devices/deleted")
        call("PUT", "/devices/moved", {"gateway": far.id})
        call("DELETE", "/people/employee-3")
        call("DELETE", "/people/employee-4")
        enrol(5, "refusing", "silent", "blocked", "offline")
        since_0_3.enrol_again(site)
        confirmed(4)
        pendency(device="refusing", gave_up=True)
        pendency(device="silent", gave_up=True)
        pendency(device="silent", overdue=True)
        pendency(device="blocked", blocked=True)
    until(lambda: call("GET", "/devices/good")["gateway_online"] is False)


def play_processes(site):
    for action, state in {"ok": "completed", "fail": "completed", "nul": "completed"}.items():
        site.reaches(site.submit(second=[action]), state)
    site.reaches(site.submit(second=["reject"]), "rejected")
    site.reaches(site.submit(second=["park"]), "parked")
    site.reaches(site.submit(second=["sleep"]), "waiting", step="second", attempt=1)
    site.reaches(cancelled := site.submit(first=["sleep"]), "waiting", attempt=1)
    site.http.post(f"/v1/processes/{cancelled}/cancel").raise_for_status()
    site.reaches(cancelled, "cancelled")
    site.reaches(site.submit(second=["hold:gate"]), "processing", step="second")
    site.reaches(submit(site, "memo", "note:ação".encode("latin-1")), "completed")
    site.reaches(submit(site, "order", b'{"sku": "A-1", "quantity": 2}', "order-1"), "completed")


def submit(site, process_type, document, key=None):
    headers = {"Idempotency-Key": key} if key else {}
    reply = site.http.post(f"/v1/submit/{process_type}", content=document, headers=headers)
    return reply.raise_for_status().json()["id"]


def play_invoices(site, sefaz):
    def fail(service, mode, cstat, **narrowed):
        order = {"service": service, "mode": mode, "cstat": cstat} | narrowed
        httpx.post(f"{sefaz}/failures", json=order, trust_env=False).raise_for_status()

    def leave(process_type, document, state, **fields):
        site.reaches(submit(site, process_type, document), state, **fields)
        # The halt that 108 begins is forgotten, or every later one would wait at its first step.
        site.sql("delete from shared where name = 'nfe/homologation/SP'")

    for number, (failures, state, fields) in enumerate(INVOICES, 1):
        for failure in failures:
            fail(*failure, key=invoices.access_key(number))
        leave("nfe", invoices.invoice(number), state, **fields)
    leave("nfe", invoices.invoice(since_0_2.CANCELLED), "completed")
    for process_type, service, document in since_0_2.fiscal_documents():
        fail(service, "cstat", 108, calls=1)
        leave(process_type, document, "waiting", step="send", attempt=1)
    with holding(site, "lock files in exclusive mode"):
        site.reaches(submit(site, "nfe", invoices.invoice(100)), "processing", step="store")
        site.services["processor"].kill()
        # Or the dead worker's statement would go through once the lock is gone.
        site.sql("select pg_terminate_backend(pid, 5000) from pg_locks where not granted")
    # In the log, and in no projection yet.
    last = submit(site, "nfe", invoices.invoice(101))
    until(lambda: site.records("processes", last))


def answers(site):
    paths = ["/stats", "/processes", "/devices", "/pendencies", *since_0_2.PATHS]
    paths += [f"/people/employee-{number}" for number in (1, 2, 3, 4, 5, 7)]
    paths += [f"/processes/{row['id']}/events" for row in site.sql("select id from documents order by id")]
    return {path: site.http.get(f"/v1{path}").raise_for_status().json() for path in paths}


def save(site, sefaz_data, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "keys.json").write_text(json.dumps(since_0_2.add_keys(site)) + "\n")
    lines = [f"{json.dumps(path)}: {json.dumps(answer)}" for path, answer in answers(site).items()]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for child in site.children:
        child.kill()
    for topic in VITAL:
        records = [b"%d\t%s\t%s\n" % (m.partition(), m.key() or b"", m.value()) for m in site.messages(topic)]
        (folder / f"{topic}.tsv").write_bytes(b"".join(records))
    command = ["pg_dump", "--no-owner", "--inserts", site.env["RETOMA_DATABASE_URL"]]
    lines = subprocess.check_output(command, text=True).split("\n")
    kept = [line for line in lines if line and not line.startswith(("--", "\\", "SET transaction_timeout"))]
    (folder / "database.sql").write_text("\n".join(kept) + "\n")
    with closing(sqlite3.connect(sefaz_data / "ledger.sqlite")) as ledger:
        granted = ledger.execute(
            "select environment, key, protocol, digest, at from authorizations"
        ).fetchall()
    authority = (pki.ensure(sefaz_data) / pki.CA_CERTIFICATE).read_text()
    (folder / "sefaz.json").write_text(json.dumps({"authority": authority, "granted": granted}) + "\n")


def record(commit, scratch):
    version, path = check_out(commit, scratch / "code")
    (scratch / "servers").mkdir()
    taking, refusing = Receiver(), Receiver()
    refusing.otherwise = (503, {"Retry-After": "3600"})
    env = {"PYTHONPATH": path} | SETTINGS | since_0_2.webhooks(taking, refusing)
    with (
        running_servers(scratch / "servers") as servers,
        closing(Deployment(servers, scratch / "deployment", env | QUICK)) as deployment,
    ):
        deployment.run_cli("migrate").check_returncode()
        sefaz = start_sefaz(deployment, scratch / "sefaz")
        site = Site(lambda env: deployment, ("reception", "processor", "contingency", "pendency"))
        play_doors(site)
        play_processes(site)
        since_0_2.play(site)
        play_invoices(site, sefaz)
        save(site, scratch / "sefaz", VERSIONS / version)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(sys.argv[1], Path(scratch))
