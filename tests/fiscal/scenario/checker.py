"""Compares what Retoma says and serves with what the simulated SEFAZ did."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import dropwhile

import xmlsec
from lxml import etree

from tests.fiscal.support import verified


@dataclass
class Evidence:
    # By the key that was submitted: its processes, and what `GET /v1/nfe/{key}` gave.
    processes: dict[str, list[dict]]
    files: dict[str, bytes | None]
    # The simulator's, by key.
    ledger: dict[str, dict]
    # How often each type of event is in the log.
    events: Counter
    seconds: float


def number_of(key):
    """Issuer, model, series and number, which a move to SVC leaves as they are."""
    return key[6:34]


def check(evidence):
    granted, violations = defaultdict(list), []
    for key, entry in evidence.ledger.items():
        granted[number_of(key)] += [(key, each["protocol"]) for each in entry["authorizations"]]
        if any(call["cstat"] == 656 for call in entry["calls"]):
            violations.append(f"{key}: SEFAZ answered 656")
        # Once a send has gone unanswered, every later one must be the same bytes.
        in_doubt = dropwhile(lambda call: not _is_unanswered(call), _sends(entry))
        if len({call["sha256"] for call in in_doubt}) > 1:
            violations.append(f"{key}: sent again as other bytes")
    for key in evidence.processes:
        violations += [f"{key}: {fault}" for fault in _faults(evidence, key, granted.pop(number_of(key), []))]
    return violations + [
        f"{found[0][0]}: authorized, but never submitted" for found in granted.values() if found
    ]


def _sends(entry):
    return [call for call in entry.get("calls", ()) if call["service"] == "authorization"]


def _is_unanswered(call):
    return call["failure"] in ("drop_reply", "drop_request", "down")


def _faults(evidence, key, granted):
    if len(granted) != 1:
        yield f"authorized {len(granted)} times"
        return
    if granted[0][0] != key and any(map(_is_unanswered, _sends(evidence.ledger.get(key, {})))):
        yield "moved to SVC with its outcome at home unknown"
    for process in evidence.processes[key]:
        if process["state"] != "completed":
            yield f"process {process['id']} is {process['state']}: {process['error'] or process['reason']}"
        elif (process["result"]["access_key"], process["result"]["protocol"]) != granted[0]:
            yield f"process {process['id']} has another key or protocol than SEFAZ"
    if evidence.files[key] is None:
        yield "no nfeProc is served"
        return
    try:
        protocol = verified(evidence.files[key])
    except (AssertionError, etree.LxmlError, xmlsec.Error) as error:
        yield f"the nfeProc does not verify: {error!r}"
    else:
        if (protocol["chNFe"], protocol["nProt"]) != granted[0]:
            yield "the nfeProc has another key or protocol than SEFAZ"
