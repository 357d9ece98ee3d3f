"""A run's figures, and what is needed to find the cause of a violation."""

import json
from collections import Counter, defaultdict
from dataclasses import asdict
from itertools import pairwise

from tests.chaos.checker import TIME_OUT
from tests.chaos.ledgers import SERVERS, UNASKED

EXAMPLES = 3


def report(run):
    ledgers, delivered = run.ledgers, len(set(run.deliveries_seen))
    endings = {n["process_id"]: n["type"] for n in ledgers.notifications if "process_id" in n}
    faults = [fault for fault in ledgers.faults if fault.action not in UNASKED]
    under_load = sum(fault.began < run.load_ended for fault in faults)
    healed = max(fault.ended for fault in faults)
    amid_faults = sum(attempt.began < healed for attempt in ledgers.attempts)
    lines = [
        f"Time        {run.load_ended - run.began:.0f} s of load, {run.ended - run.began:.0f} s in all",
        f"Faults      {len(faults)}, of which {under_load} began under load",
        f"  services  {tally(name_of(f) for f in faults if f.target not in SERVERS)}",
        f"  servers   {tally(name_of(f) for f in faults if f.target in SERVERS)}",
        f"  by target {tally(f.target for f in faults)}",
        f"Processes   {len(ledgers.orders):,} accepted: "
        + tally(ending.removeprefix("process_") for ending in endings.values()),
        f"Attempts    {len(ledgers.attempts):,}, of which {amid_faults:,} began before the last fault ended",
        f"  repeats   {tally(causes_of_repeats(ledgers.attempts))}",
        f"Deliveries  {run.deliveries_asked:,} asked for; the gateways got {delivered:,} that were not yet "
        f"superseded, and {len(run.deliveries_seen) - delivered:,} repeats",
        f"Devices     {len(ledgers.held):,} templates held, of {len(ledgers.asked):,} last asked for",
        f"Clients     repeated {run.requests_repeated:,} requests",
        f"Violations  {tally(violation.kind for violation in run.violations)}",
    ]
    shown = Counter()
    for kind, subject, detail in run.violations:
        shown[kind] += 1
        if shown[kind] <= EXAMPLES:
            lines.append(f"  {kind}: {subject}: {detail}")
    return "\n".join(lines)


def tally(names):
    return ", ".join(f"{n:,} {name}" for name, n in Counter(names).most_common()) or "none"


def name_of(fault):
    if fault.action != "freeze":
        return fault.action
    return "long freeze" if fault.ended - fault.began >= TIME_OUT else "short freeze"


def causes_of_repeats(attempts):
    by_step = defaultdict(list)
    for attempt in sorted(attempts, key=lambda attempt: attempt.number):
        by_step[attempt.process_id, attempt.step].append(attempt)
    causes = {"fail": "after a failure", "wait": "after a wait"}
    for tries in by_step.values():
        for earlier, _ in pairwise(tries):
            yield causes.get(earlier.outcome, "after an interruption")


def keep_evidence(run, deployment):
    """Writes JSON Lines beside the services' logs and the steps' ledger, as the servers' data will go."""

    def write(name, items):
        (deployment.folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(item)}\n" for item in items))

    write("violations", run.violations)
    write("faults", map(asdict, sorted(run.ledgers.faults, key=lambda fault: fault.began)))
    for topic in ("processes", "pendencies"):
        messages = deployment.messages(topic)
        write(topic, ({"partition": m.partition()} | json.loads(m.value()) for m in messages))
