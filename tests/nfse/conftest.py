import itertools
import os
import sys
from contextlib import closing

import httpx
import pytest

from retoma_cli.local.ports import Ports
from retoma_cli.local.service import HttpChild
from retoma_fiscal.nfse.issuing import define
from retoma_fiscal.nfse.settings import NfseSettings
from retoma_fiscal.settings import PREFIX, Settings
from retoma_simulators.nfse import prepare
from tests.harness import ROOT, clean_environment


class Simulator:
    """The NFS-e simulator as an OS process, with its control port."""

    def __init__(self, data):
        self.ports, self.numbers, self.types = Ports(), itertools.count(1), []
        port, control_port = self.ports.choose(), self.ports.choose()
        self.env, self.certificates = prepare(data, port), data / "certificates"
        options = ["--data", str(data), "--port", str(port), "--control-port", str(control_port)]
        command = [sys.executable, "-m", "retoma_simulators.nfse", *options]
        self.child = HttpChild("nfse", command, data / "log", clean_environment(), control_port, cwd=ROOT)
        self.control = httpx.Client(base_url=self.child.url, trust_env=False, timeout=60)

    def start(self):
        self.child.start()
        self.child.wait_ready()

    def close(self):
        self.control.close()
        self.child.kill()
        self.ports.release()

    def settings(self, **changes):
        given = {name.removeprefix(PREFIX).lower(): value for name, value in self.env.items()} | changes
        return [
            kind(**{name: value for name, value in given.items() if name in kind.model_fields})
            for kind in (Settings, NfseSettings)
        ]

    def process(self, **changes):
        # Kept, as a processor keeps its types: the connections of each close with the event loop.
        self.types.append(define(*self.settings(**changes)))
        return self.types[-1]

    def fail(self, service, mode, **order):
        self.control.post("/failures", json={"service": service, "mode": mode, **order}).raise_for_status()

    def recover(self):
        self.control.delete("/failures").raise_for_status()

    def ledger(self, dps_id):
        return self.control.get(f"/ledger/{dps_id}").json()

    def calls(self, dps_id):
        calls = self.ledger(dps_id)["calls"]
        return [(call["service"], call["code"] or call["status"]) for call in calls]

    def keys(self, dps_id):
        return [issued["key"] for issued in self.ledger(dps_id)["issued"]]


@pytest.fixture(autouse=True)
def _no_settings_of_the_developer(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(PREFIX):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def nfse_simulator(tmp_path_factory):
    with closing(Simulator(tmp_path_factory.mktemp("nfse"))) as simulator:
        simulator.start()
        yield simulator


@pytest.fixture
def sefin(nfse_simulator):
    yield nfse_simulator
    nfse_simulator.recover()
