"""A small run, and proof that the checker finds each kind of fault in it."""

from contextlib import closing
from copy import deepcopy

import pytest

from tests.fiscal.scenario.checker import check
from tests.fiscal.scenario.run import Plan, places, play
from tests.fiscal.support import Simulator, edited


@pytest.fixture(scope="module")
def evidence(deploy_for_module, tmp_path_factory):
    with closing(Simulator(tmp_path_factory.mktemp("sefaz"))) as sefaz:
        sefaz.start()
        return play(Plan(invoices=90, outage=2, hour=20), deploy_for_module(), sefaz)


def test_each_invoice_is_authorized_once_and_no_block_is_earned(evidence):
    failures = {call["failure"] for entry in evidence.ledger.values() for call in entry["calls"]}

    assert check(evidence) == []
    assert (len(evidence.processes), failures >= {"drop_reply", "down"}) == (90, True)
    assert places(evidence.ledger).keys() == {"SP", "MG", "PR", "SVC-AN"}


def at_svc_too(evidence, key):
    evidence.ledger[f"{key[:34]}7{key[35:]}"] = evidence.ledger[key]


def send(sha256, **fields):
    return {"service": "authorization", "cstat": None, "failure": "drop_reply", "sha256": sha256} | fields


def moved_in_doubt(evidence, _):
    key = next(key for key, (first, *_) in evidence.processes.items() if first["result"]["access_key"] != key)
    evidence.ledger[key] = {"authorizations": [], "calls": [send("a")]}


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (at_svc_too, "authorized 2 times"),
        (moved_in_doubt, "outcome at home unknown"),
        (lambda it, key: it.ledger[key]["authorizations"].clear(), "authorized 0 times"),
        (lambda it, key: it.processes.pop(key), "never submitted"),
        (lambda it, key: it.ledger[key]["calls"].append(send("", service="query", cstat=656)), "656"),
        (lambda it, key: it.ledger[key]["calls"].extend([send("a"), send("b")]), "other bytes"),
        (lambda it, key: it.processes[key][0].update(state="parked"), "is parked"),
        (lambda it, key: it.processes[key][0]["result"].update(protocol="1"), "another key or protocol"),
        (lambda it, key: it.files.update({key: None}), "no nfeProc"),
        (lambda it, key: it.files.update({key: edited(it.files[key], ">Venda<", ">Troca<")}), "Verification"),
        (
            lambda it, key: it.files.update({key: edited(it.files[key], "<cStat>", "<cStat>x")}),
            "DocumentInvalid",
        ),
        (
            lambda it, key: it.files.update({key: edited(it.files[key], "<nProt>1", "<nProt>2")}),
            "nfeProc has another",
        ),
    ],
)
def test_the_checker_finds(evidence, spoil, words):
    spoiled = deepcopy(evidence)
    key = next(key for key, (first, *_) in spoiled.processes.items() if first["result"]["access_key"] == key)

    spoil(spoiled, key)

    (violation,) = check(spoiled)
    assert words in violation
