"""An invoice resumes at the step that failed."""

from typing import Any

from retoma_cli.demo.stage import Stage, claim, eventually
from retoma_simulators.sefaz.invoices import access_key, invoice

NUMBERS = (101, 102, 103)


def play(stage: Stage) -> None:
    print("\nIssuing NF-e: sign, send, query, store")
    api, sefaz, n = stage.api, stage.sefaz, len(NUMBERS)
    keys, folder = [access_key(number) for number in NUMBERS], stage.folder / "invoices"
    folder.mkdir()
    for number in NUMBERS:
        (folder / f"{number}.xml").write_bytes(invoice(number))
    sefaz.send("POST", "/failures", {"service": "authorization", "mode": "drop_reply"})
    sefaz.send("POST", "/failures", {"service": "query", "mode": "down"})

    def processes() -> Any:
        return api.get("/processes?type=nfe")["items"]

    def calls(key: str, service: str) -> list[str | None]:
        return [
            call["failure"] for call in sefaz.get(f"/ledger/{key}")["calls"] if call["service"] == service
        ]

    def steps(process: Any, event: str) -> list[str]:
        history = api.get(f"/processes/{process['id']}/events")["items"]
        return [entry["step"] for entry in history if entry["type"] == event]

    stage.retoma("submit", "nfe", str(folder))
    claim(f"`retoma submit nfe` sent {n} files, and each has a process.", len(processes()) == n)
    stuck = eventually(
        lambda: all(p["status"] == 1 and p["step"] == "query" and p["error"] for p in processes())
    )
    claim(
        "SEFAZ authorized each invoice, but dropped the reply.",
        all(
            calls(key, "authorization") == ["drop_reply"] and sefaz.get(f"/ledger/{key}")["authorizations"]
            for key in keys
        ),
    )
    claim(
        "Then it went down: each process failed at `query`, and waits in status 1.",
        stuck and all("down" in calls(key, "query") for key in keys),
    )
    sefaz.send("DELETE", "/failures")
    completed = eventually(lambda: all(process["state"] == "completed" for process in processes()))
    claim(
        "SEFAZ came back, and the contingency job resumed each process at `query`.",
        completed and all(set(steps(process, "ProcessResumed")) == {"query"} for process in processes()),
    )
    claim(
        "No invoice was signed or sent again.",
        all(
            steps(process, "SubProcessCompleted") == ["sign", "send", "query", "store"]
            for process in processes()
        )
        and all(len(calls(key, "authorization")) == 1 for key in keys),
    )
    protocols = {
        key: [each["protocol"] for each in sefaz.get(f"/ledger/{key}")["authorizations"]] for key in keys
    }
    claim(
        "Each was authorized once, and GET /v1/nfe/{key} serves its nfeProc with that protocol.",
        all(
            len(found) == 1 and found[0] in api.http.get(f"/nfe/{key}").text
            for key, found in protocols.items()
        ),
    )
