import asyncio
import contextlib
import json

import asyncpg

SERVICES = ("reception", "processor", "contingency")


@contextlib.contextmanager
def holding(site, statement):
    """Keeps a lock for the length of the block."""
    with asyncio.Runner() as runner:
        connection = runner.run(asyncpg.connect(site.env["RETOMA_DATABASE_URL"]))
        try:
            runner.run(connection.execute(f"begin; {statement}"))
            yield
        finally:
            runner.run(connection.close())


class Site:
    """A deployment of the scripted process types, as a client and the steps' own ledger see it."""

    def __init__(self, deploy, services=SERVICES, servers=None, **env):
        self.deployment = deploy(
            env={"RETOMA_APP": "tests.apps.scripted"} | env, **({"servers": servers} if servers else {})
        )
        self.deployment.env["LEDGER_FOLDER"] = str(self.deployment.folder)
        self.deployment.folder.mkdir(exist_ok=True)
        (self.deployment.folder / "ledger").touch()
        self.services = dict(zip(services, self.deployment.start_all(*services), strict=True))

    def __getattr__(self, name):
        return getattr(self.deployment, name)

    def submit(self, process_type="scripted", **script):
        reply = self.http.post(f"/v1/submit/{process_type}", json=script)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def submit_many(self, n, process_type="scripted", **script):
        reply = self.http.post(
            f"/v1/submit/{process_type}/batch", content=(json.dumps({"input": script}) + "\n") * n
        )
        assert reply.status_code == 202, reply.text
        return [item["id"] for item in reply.json()["items"]]

    def get(self, process_id):
        return self.http.get(f"/v1/processes/{process_id}").raise_for_status().json()

    def reaches(self, process_id, state, **fields):
        def arrived():
            process = self.get(process_id)
            assert process | fields | {"state": state} == process
            return process

        return self.until(arrived)

    def counts(self):
        counts = self.http.get("/v1/stats").raise_for_status().json()["processes"]
        return {state: n for state, n in counts.items() if n}

    def counts_reach(self, timeout=60, **expected):
        def reached():
            assert self.counts() == expected
            return True

        self.until(reached, timeout=timeout)

    def history(self, process_id):
        items = self.http.get(f"/v1/processes/{process_id}/events").raise_for_status().json()["items"]
        return [item["type"] for item in items]

    def ledger(self, process_id=None, what="begin"):
        lines = (self.folder / "ledger").read_text().split("\n")[:-1]
        entries = [entry for entry in map(json.loads, lines) if what in (None, entry["what"])]
        return [entry for entry in entries if process_id in (None, entry["id"])]

    def steps_run(self, process_id):
        return [entry["step"] for entry in self.ledger(process_id)]

    def begun(self, step, n=1, process_id=None):
        self.until(lambda: sum(entry["step"] == step for entry in self.ledger(process_id)) >= n)

    def open(self, gate):
        (self.folder / f"open-{gate}").touch()
