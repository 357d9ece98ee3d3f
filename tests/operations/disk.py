"""Measures the bytes that a finished process leaves: `python -m tests.operations.disk`."""

import json
import secrets
import tempfile
from contextlib import closing
from pathlib import Path

from retoma_simulators.sefaz import invoices
from tests.conftest import running_servers
from tests.fiscal.support import Simulator
from tests.harness import Deployment
from tests.processes.site import Site

TABLES = "select relname, pg_total_relation_size(relid) as size from pg_stat_user_tables"
GROWING = ("documents", "processes", "process_history", "labels", "files", "shared")
WORKLOADS = {
    "scripted": (5000, lambda _: {"text": secrets.token_hex(494)}),
    "nfe": (2000, lambda number: invoices.invoice(number).decode()),
}


def measure(servers, scratch, sefaz, process_type):
    count, document = WORKLOADS[process_type]
    env = {"RETOMA_APP": "tests.apps.scripted,retoma_fiscal"} | sefaz.env
    with closing(Deployment(servers, scratch / process_type, env)) as deployment:
        deployment.migrate()
        site = Site(lambda env: deployment)
        empty = {row["relname"]: row["size"] for row in site.sql(TABLES)}
        for first in range(1, count, 100):
            lines = [{"key": secrets.token_hex(18), "input": document(n)} for n in range(first, first + 100)]
            body = "\n".join(map(json.dumps, lines))
            site.http.post(f"/v1/submit/{process_type}/batch", content=body).raise_for_status()
            site.counts_reach(completed=first + 99)
        sizes = {row["relname"]: row["size"] - empty[row["relname"]] for row in site.sql(TABLES)}
        sizes = {table: sizes[table] for table in GROWING}
        for topic in ("processes", "notifications"):
            segments = scratch.glob(f"servers/**/{site.prefix}.{topic}-*/*.log")
            sizes[f"topic {topic}"] = sum(segment.stat().st_size for segment in segments)
        (average,) = site.sql("select avg(length(body))::int as size from documents")
    print(f"{count} of {process_type}, with {average['size']} bytes of input. Bytes for each:")
    for name, size in sizes.items():
        print(f"  {name}: {size // count}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "servers").mkdir()
        with running_servers(scratch / "servers") as servers, closing(Simulator(scratch / "sefaz")) as sefaz:
            sefaz.start()
            for process_type in WORKLOADS:
                measure(servers, scratch, sefaz, process_type)
