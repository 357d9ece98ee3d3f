"""The `nfe` process on real servers, against the simulated SEFAZ."""

import re

import pytest
from lxml import etree

from retoma_simulators.sefaz import invoices
from tests.fiscal.support import edited, numbers, sample, verified
from tests.harness import until

SHORT_WAITS = {f"RETOMA_FISCAL_{name}_WAIT": 0.1 for name in ("QUERY", "MAX_QUERY", "HALT", "BLOCK")}


@pytest.fixture(scope="module")
def retoma(deploy_for_module, simulator):
    env = {"RETOMA_APP": "retoma_fiscal", **simulator.env, **SHORT_WAITS}
    return deploy_for_module("reception", "processor", "contingency", env=env)


@pytest.fixture
def number():
    return next(numbers)


@pytest.fixture
def key(number):
    return invoices.access_key(number)


def submit(retoma, document):
    answer = retoma.http.post("/v1/submit/nfe", content=document, headers={"Content-Type": "application/xml"})
    assert answer.status_code == 202, answer.text
    return answer.json()["id"]


def outcome(retoma, process_id):
    def settled():
        process = retoma.http.get(f"/v1/processes/{process_id}").json()
        assert process["state"] not in ("waiting", "processing"), process
        return process

    return until(settled)


def issue(retoma, document):
    return outcome(retoma, submit(retoma, document))


def events(retoma, process_id):
    return retoma.http.get(f"/v1/processes/{process_id}/events").json()["items"]


def assert_authorized_once(retoma, sefaz, key, process):
    assert process["state"] == "completed", process
    (granted,) = sefaz.ledger(key)["authorizations"]
    served = retoma.http.get(f"/v1/nfe/{key}").raise_for_status()
    assert served.headers["Content-Type"].startswith("application/xml")
    assert verified(served.content)["nProt"] == process["result"]["protocol"] == granted["protocol"]
    assert process["result"]["access_key"] == key


def test_an_invoice_answered_at_once_takes_one_call(retoma, sefaz, number, key):
    process = issue(retoma, invoices.invoice(number))

    assert_authorized_once(retoma, sefaz, key, process)
    assert sefaz.calls(key) == [("authorization", 100)]


def test_an_nfe_interrupted_at_the_query_is_resumed_there_by_the_contingency_job(deploy, sefaz, number, key):
    retoma = deploy("reception", "processor", env={"RETOMA_APP": "retoma_fiscal", **sefaz.env})
    sefaz.fail("authorization", "drop_reply")
    sefaz.fail("query", "down")
    process_id = submit(retoma, invoices.invoice(number))
    until(lambda: retoma.http.get(f"/v1/processes/{process_id}").json()["error"])

    stopped = retoma.http.get(f"/v1/processes/{process_id}").json()
    assert (stopped["status"], stopped["step"]) == (1, "query")
    assert retoma.http.get(f"/v1/nfe/{key}").status_code == 404

    sefaz.recover()
    retoma.start("contingency")

    assert_authorized_once(retoma, sefaz, key, outcome(retoma, process_id))
    assert sefaz.calls(key) == [("authorization", 100), ("query", None), ("query", 100)]
    history = [(event["type"], event.get("step")) for event in events(retoma, process_id)]
    assert [entry for entry in history if entry[0] == "SubProcessFailed"] == [("SubProcessFailed", "query")]
    assert "ProcessResumed" in dict(history)
    assert [kind for kind, step in history if step == "sign"].count("SubProcessCompleted") == 1


def test_an_invoice_that_never_arrived_is_sent_again_as_the_same_bytes(retoma, sefaz, number, key):
    sefaz.fail("authorization", "down", calls=2)

    assert_authorized_once(retoma, sefaz, key, issue(retoma, invoices.invoice(number)))
    assert sefaz.calls(key) == [("authorization", None), ("query", 217)] * 2 + [("authorization", 100)]
    assert len({call["sha256"] for call in sefaz.ledger(key)["calls"][::2]}) == 1


def test_a_query_that_overtakes_the_send_leads_to_no_second_authorization(retoma, sefaz, number, key):
    sefaz.fail("authorization", "drop_reply", calls=1)
    sefaz.fail("query", "cstat", cstat=217, calls=1)

    assert_authorized_once(retoma, sefaz, key, issue(retoma, invoices.invoice(number)))
    assert [code for _, code in sefaz.calls(key)] == [100, 217, 204, 100]


def test_an_invoice_submitted_twice_gets_the_same_authorization(retoma, sefaz, number, key):
    first = issue(retoma, invoices.invoice(number))
    second = issue(retoma, retoma.http.get(f"/v1/nfe/{key}").content)

    assert_authorized_once(retoma, sefaz, key, second)
    assert first["result"] == second["result"]


def test_other_content_under_an_authorized_key_parks_and_leaves_the_stored_file(retoma, sefaz, number, key):
    issue(retoma, invoices.invoice(number))
    stored = retoma.http.get(f"/v1/nfe/{key}").raise_for_status().content

    process = issue(retoma, invoices.invoice(number, items=2))

    assert (process["state"], process["step"]) == ("parked", "query")
    assert "other content" in process["error"]
    assert retoma.http.get(f"/v1/nfe/{key}").content == stored


def test_a_number_taken_under_another_key_parks_with_that_key(retoma, sefaz, number, key):
    issue(retoma, invoices.invoice(number))

    process = issue(retoma, invoices.invoice(number, code=55512349))

    assert process["state"] == "parked"
    assert re.search(f"539.*{key}", process["error"])


def test_a_test_invoice_never_replaces_the_real_one_with_the_same_key(retoma, sefaz, number, key):
    for environment, served in ("homologation", "2"), ("production", "1"), ("homologation", "1"):
        assert issue(retoma, invoices.invoice(number, environment=environment))["state"] == "completed"
        assert verified(retoma.http.get(f"/v1/nfe/{key}").content)["tpAmb"] == served


def test_a_rejected_invoice_can_be_corrected_and_submitted_again(retoma, sefaz, number, key):
    rejected = issue(retoma, edited(invoices.invoice(number), invoices.HOMOLOGATION_NAME, "Cliente"))

    assert (rejected["state"], "598" in rejected["error"]) == ("rejected", True)
    assert_authorized_once(retoma, sefaz, key, issue(retoma, invoices.invoice(number)))


@pytest.mark.parametrize("cstat", [108, 656])
def test_a_halt_or_a_block_is_a_wait_and_no_failure(retoma, sefaz, number, key, cstat):
    sefaz.fail("authorization", "cstat", cstat=cstat, calls=1)

    process = issue(retoma, invoices.invoice(number))

    assert_authorized_once(retoma, sefaz, key, process)
    assert sefaz.calls(key) == [("authorization", cstat), ("authorization", 100)]
    assert "SubProcessFailed" not in [event["type"] for event in events(retoma, process["id"])]


def test_an_unknown_code_parks_until_a_person_retries(retoma, sefaz, number, key):
    sefaz.fail("authorization", "cstat", cstat=199, calls=1)
    parked = issue(retoma, invoices.invoice(number))
    assert (parked["state"], "199" in parked["error"]) == ("parked", True)

    retoma.http.post(f"/v1/processes/{parked['id']}/retry").raise_for_status()

    until(lambda: outcome(retoma, parked["id"])["state"] == "completed")
    assert_authorized_once(retoma, sefaz, key, outcome(retoma, parked["id"]))


def unsigned(name):
    root = etree.fromstring(sample(name))
    etree.strip_elements(root, "{*}Signature")
    return etree.tostring(next(root.iter("{*}NFe")), encoding="utf-8")


def test_sample_invoices_end_authorized_through_the_command_line(retoma, sefaz, tmp_path):
    names = ["nfe_food_b2b.xml", "nfe_food_large.xml", "nfe_food_multi_item.xml", "nfe_unsigned_sped.xml"]
    for name in names:
        (tmp_path / name).write_bytes(unsigned(name))
    keys = {re.search(rb'Id="NFe(\d+)', sample(name))[1].decode() for name in names}

    submitted = retoma.run_cli("submit", "nfe", *(tmp_path / name for name in names))

    assert submitted.returncode == 0, submitted.stdout + submitted.stderr

    def completed():
        listed = retoma.http.get("/v1/processes", params={"status": 3, "limit": 100}).json()["items"]
        found = {process["result"]["access_key"]: process for process in listed}
        assert keys <= found.keys()
        return found

    processes = until(completed)
    for key in keys:
        assert_authorized_once(retoma, sefaz, key, processes[key])


@pytest.mark.parametrize(
    ("name", "element"),
    [
        ("nfe_medical.xml", "'ide/cDV'"),
        ("nfe_homolog_pr.xml", "'ide/tpEmis'"),
        ("nfe_simples_bad_id.xml", "'infNFe', attribute 'Id'"),
    ],
)
def test_a_faulty_sample_is_refused_naming_the_element(retoma, tmp_path, name, element):
    (tmp_path / name).write_bytes(sample(name))

    submitted = retoma.run_cli("submit", "nfe", tmp_path / name)

    assert submitted.returncode != 0
    assert f"Element {element}" in " ".join((submitted.stdout + submitted.stderr).split())


def test_a_break_of_the_schema_gets_422_with_the_element_and_line(retoma, number):
    answer = retoma.http.post(
        "/v1/submit/nfe", content=edited(invoices.invoice(number), "<CFOP>5", "<CFOP>x")
    )

    assert answer.status_code == 422
    assert re.search(r"Line \d+: Element 'CFOP'", answer.json()["detail"])
