"""One run: the load, and the faults that strike as it goes in."""

import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from retoma_fiscal.settings import PREFIX, Settings
from retoma_simulators.sefaz import invoices, pki
from tests.fiscal.scenario.checker import Evidence

# These shrink with the hour. The numbers of calls, ours and SEFAZ's, stay as they are.
WAITS = (
    "budget_window",
    "block_wait",
    "halt_wait",
    "query_wait",
    "max_query_wait",
    "settle_time",
    "max_backoff",
)
PATIENCE = 240


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    invoices: int = 2000
    twins: float = 0.1
    drop: float = 0.2
    outage: float = 30
    kills: int = 2
    hour: float = 60


def play(plan, retoma, sefaz):
    """`retoma` is migrated and has no service yet, and `sefaz` has seen no call."""
    retoma.env |= _settings(plan, retoma.folder, sefaz)
    _, processor, _ = retoma.start_all("reception", "processor", "contingency")
    sefaz.rules(window=plan.hour, block=plan.hour)
    sefaz.fail(None, "drop_reply", share=plan.drop, seed=plan.seed)
    load, ids, began = _load(plan), defaultdict(list), time.monotonic()
    outage = []

    def submit(invoice):
        key, document = invoice
        ids[key].append(retoma.http.post("/v1/submit/nfe", content=document).raise_for_status().json()["id"])

    def kill():
        processor.kill()
        processor.start()
        processor.wait_ready()

    def go_down():
        sefaz.svc("SP")
        # A halt with SVC open; errors before any work; and queries that are counted and get no answer.
        for order in (
            {"authority": "SP", "mode": "cstat", "cstat": 108},
            {"authority": "MG", "mode": "down"},
            {"authority": "PR", "mode": "drop_reply"},
        ):
            outage.append(sefaz.control.post("/failures", json=order).raise_for_status().headers["Location"])

    def come_back():
        retoma.until(lambda: "SVC-AN" in places(sefaz.control.get("/ledger").json()), PATIENCE, 1)
        time.sleep(plan.outage)
        while outage:
            sefaz.control.delete(outage.pop()).raise_for_status()
        sefaz.svc("SP", 114)

    kills = [((at + 0.5) / plan.kills, kill) for at in range(plan.kills)]
    strikes = sorted([*kills, (0.4, go_down), (0.6, come_back)], key=lambda strike: strike[0])
    with ThreadPoolExecutor(8) as pool:
        done = 0
        for share, strike in [*strikes, (1, None)]:
            part = load[done : (done := int(share * len(load)))]
            list(pool.map(submit, part))
            if strike:
                # However slow the machine, a strike finds some of the work done and some under way.
                retoma.until(lambda: outage or sefaz.summary()["authorized"] > len(ids) / 2, PATIENCE, 0.2)
                strike()
        deadline = time.monotonic() + PATIENCE + plan.hour
        while _unfinished(retoma) and time.monotonic() < deadline:
            time.sleep(0.5)
        seconds = time.monotonic() - began
        files = dict(zip(ids, pool.map(lambda key: retoma.http.get(f"/v1/nfe/{key}"), ids), strict=True))
        views = pool.map(
            lambda each: [retoma.http.get(f"/v1/processes/{id}").json() for id in each], ids.values()
        )
        return Evidence(
            dict(zip(ids, views, strict=True)),
            {key: served.content if served.is_success else None for key, served in files.items()},
            sefaz.control.get("/ledger").json(),
            Counter(event["type"] for event in retoma.records("processes")),
            seconds,
        )


def places(ledger):
    return Counter(each["authority"] for entry in ledger.values() for each in entry["authorizations"])


def report(evidence):
    calls = [call for entry in evidence.ledger.values() for call in entry["calls"]]
    ends = Counter(process["state"] for each in evidence.processes.values() for process in each)
    lost = sum(
        call["service"] == "authorization" and call["failure"] == "drop_reply" and call["cstat"] == 100
        for call in calls
    )
    queries = max(
        sum(call["service"] == "query" for call in entry["calls"]) for entry in evidence.ledger.values()
    )
    return "\n".join(
        [
            f"{len(evidence.processes)} invoices in {evidence.seconds:.0f} s. Processes: {dict(ends)}",
            f"Authorizations: {dict(places(evidence.ledger))}; their replies lost: {lost}",
            f"Calls: {dict(Counter(call['service'] for call in calls))}; most queries for one key: {queries}",
            f"Answers: {dict(Counter(call['cstat'] for call in calls))}",
            f"Attempts cut short by a kill: {evidence.events['ProcessInterrupted']}",
        ]
    )


def _settings(plan, folder, sefaz):
    entries = []
    for issuer in invoices.ISSUERS.values():
        (folder / f"{issuer}.pfx").write_bytes(pki.issue(sefaz.certificates, issuer))
        entries.append(
            f'[issuers.{issuer}]\ncertificate = "{issuer}.pfx"\npassword_env = "A1_PASSWORD"\nsvc = true\n'
        )
    (folder / "issuers.toml").write_text("".join(entries))
    waits = {name: Settings.model_fields[name].default * plan.hour / 3600 for name in WAITS}
    fiscal = waits | {"issuers": folder / "issuers.toml", "timeout": 10}
    return {
        **{name: value for name, value in sefaz.env.items() if not name.endswith("LOADER")},
        **{f"{PREFIX}{name.upper()}": str(value) for name, value in fiscal.items()},
        "A1_PASSWORD": pki.PASSWORD,
        "RETOMA_APP": "retoma_fiscal",
        "RETOMA_INSTANCE_ID": "scenario",
    }


def _load(plan):
    """Keys and documents, in the order of their submission. A twin comes at once, or long after."""
    chance, load = random.Random(plan.seed), []
    for number in range(1, plan.invoices + 1):
        state, issuer = list(invoices.ISSUERS.items())[number % 3]
        in_key = {"issuer": issuer, "state": state, "code": chance.randrange(10**7, 10**8)}
        invoice = (
            invoices.access_key(number, **in_key),
            invoices.invoice(number, items=chance.randint(1, 5), **in_key),
        )
        load.append((number, invoice))
        if chance.random() < plan.twins:
            load.append((number + chance.choice([0, chance.randrange(plan.invoices)]), invoice))
    return [invoice for _, invoice in sorted(load)]


def _unfinished(retoma):
    counts = retoma.http.get("/v1/stats").json()["processes"]
    return counts["waiting"] + counts["processing"]
