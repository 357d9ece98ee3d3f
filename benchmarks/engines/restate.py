"""Restate's server with one partition, and its Python SDK under granian."""

import json

from benchmarks import peers
from benchmarks.checks import Invalid, count_down, require
from benchmarks.engines.engine import JSON, Engine, Listener
from benchmarks.namespace import require_isolation
from retoma_cli.local.ports import LOOPBACK

CONFIGURATION = """\
base-dir = {data}
default-num-partitions = 1
listen-mode = "tcp"
bind-ip = "{host}"
bind-port = {node}
advertised-host = "{host}"
log-filter = "error"
disable-telemetry = true

[ingress]
bind-address = "{host}:{ingress}"

[admin]
bind-address = "{host}:{admin}"
disable-web-ui = true
"""
UNFINISHED = "select count(*) as unfinished from sys_invocation_status where status != 'completed'"


class Restate(Engine):
    name = "restate"

    async def start(self) -> None:
        require_isolation()
        ports = {name: self.data.port(name) for name in ("node", "ingress", "admin", "worker")}
        file, data = self.data.path / "restate.toml", json.dumps(str(self.data.path / "restate"))
        file.write_text(CONFIGURATION.format(data=data, host=LOOPBACK, **ports))
        server = Listener("server", [peers.restate_server(), "--config-file", file], self, ports["ingress"])
        options = ["--interface=asginl", "--http=2", "--loop=uvloop", "--no-ws", "--log-level=error"]
        options += [f"--host={LOOPBACK}", f"--port={ports['worker']}", "benchmarks.apps.on_restate:app"]
        worker = Listener("worker", [peers.PYTHON, "-m", "granian", *options], self, ports["worker"])
        await self.launch(server, worker)
        self._ingress, self._admin = server.url, f"http://{LOOPBACK}:{ports['admin']}"
        await self.request("POST", f"{self._admin}/deployments", json.dumps({"uri": worker.url}).encode())
        await count_down("Restate's partition", self._is_starting, pause=0.2)

    async def _is_starting(self) -> bool:
        """Queries fail until the partition has a leader."""
        try:
            await self.unfinished()
        except Invalid:
            return True
        return False

    async def submit(self, process_type: str, document: bytes) -> None:
        await self.request("POST", f"{self._ingress}/{process_type}/run/send", document)

    async def call(self, process_type: str, document: bytes) -> None:
        result = json.loads(await self.request("POST", f"{self._ingress}/{process_type}/run", document))
        require(result["done"], f"a call ended with {result}")

    async def unfinished(self) -> int:
        query, headers = json.dumps({"query": UNFINISHED}).encode(), JSON | {"Accept": "application/json"}
        answer = json.loads(await self.request("POST", f"{self._admin}/query", query, headers))
        return int(answer["rows"][0]["unfinished"])
