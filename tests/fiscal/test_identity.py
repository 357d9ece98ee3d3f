"""One number is authorized once, whoever submits what, and whatever is lost."""

import pytest

from tests.fiscal.desk import REASON, Invoice, waits_for
from tests.fiscal.support import verified

HOUR = 3600


def test_an_invoice_answered_at_once_takes_one_call_and_records_no_xml(desk, sefaz):
    invoice = Invoice()

    run = desk.finish(invoice)

    desk.assert_authorized_once(run.result)
    assert sefaz.calls(invoice.key) == [("authorization", 100)]
    assert "infNFe" not in str(run.results)
    assert run.labels == {
        "access_key": [invoice.key],
        "issuer": ["11222333000181"],
        "number": [str(invoice.number)],
    }


def test_submitted_twice_it_is_sent_once_and_both_complete(desk, sefaz):
    invoice = Invoice()
    sefaz.fail("authorization", "drop_reply", calls=1)
    sefaz.fail("query", "down", calls=2)
    first, second = desk.submit(desk.nfe, invoice.xml), desk.submit(desk.nfe, invoice.xml)

    desk.run()
    third = desk.finish(desk.published(desk.nfe, invoice.key))

    assert first.result == second.result == third.result
    desk.assert_authorized_once(first.result)
    assert [service for service, _ in sefaz.calls(invoice.key)].count("authorization") == 1


@pytest.mark.parametrize("step", ["sign", "send", "query", "store"])
def test_a_crash_after_any_step_sends_nothing_twice(desk, sefaz, step):
    invoice = Invoice()
    run = desk.submit(desk.nfe, invoice.xml)
    run.crash(step)

    desk.run()

    desk.assert_authorized_once(run.result)
    assert [service for service, _ in sefaz.calls(invoice.key)].count("authorization") == 1


def test_a_lost_request_is_repeated_as_the_same_bytes_by_a_worker_that_never_signed_it(desk, sefaz):
    invoice = Invoice()
    sefaz.fail("authorization", "drop_request", calls=2)
    run = desk.start(invoice)

    desk.configure()
    desk.run()

    desk.assert_authorized_once(run.result)
    assert sefaz.calls(invoice.key) == [("authorization", None), ("query", 217)] * 2 + [
        ("authorization", 100)
    ]
    assert len({call["sha256"] for call in sefaz.ledger(invoice.key)["calls"][::2]}) == 1


def test_a_query_that_overtakes_the_send_leads_to_no_second_authorization(desk, sefaz):
    invoice = Invoice()
    sefaz.fail("authorization", "drop_reply", calls=1)
    sefaz.fail("query", "cstat", cstat=217, calls=1)

    desk.assert_authorized_once(desk.finish(invoice).result)
    assert [code for _, code in sefaz.calls(invoice.key)] == [100, 217, 204, 100]


def test_an_invoice_that_other_software_had_authorized_gets_that_authorization(desk, elsewhere, sefaz):
    invoice = Invoice()
    theirs = elsewhere.finish(invoice)

    assert desk.finish(invoice).result == theirs.result
    assert [code for _, code in sefaz.calls(invoice.key)] == [100, 204, 100]


@pytest.mark.parametrize(("change", "words"), [({"items": 2}, "other content"), ({"code": 55512349}, "539")])
def test_a_number_that_other_software_used_parks_with_its_key(desk, elsewhere, change, words):
    theirs = Invoice()
    elsewhere.finish(theirs)

    run = desk.finish(Invoice(theirs.number, **change))

    assert (run.state, theirs.key in run.error, words in run.error) == ("parked", True, True)
    assert desk.published(desk.nfe, theirs.key) is None
    assert not run.cancel()
    assert run.close("The sale has its invoice")
    assert desk.finish(theirs).result["access_key"] == theirs.key


@pytest.mark.parametrize("change", [{"items": 2}, {"code": 55512349}])
def test_other_content_under_an_authorized_number_is_never_sent_and_can_be_cancelled(desk, sefaz, change):
    first = Invoice()
    result = desk.finish(first).result
    second = Invoice(first.number, **change)

    run = desk.finish(second)

    assert (run.state, first.key in run.error) == ("parked", True)
    assert sefaz.calls(second.key) == ([("authorization", 100)] if second.key == first.key else [])
    desk.assert_authorized_once(result)
    assert run.cancel()


def test_the_environment_and_the_series_are_part_of_the_identity(desk):
    first = Invoice()
    others = Invoice(first.number, environment="production"), Invoice(first.number, series=2)

    assert len({desk.finish(each).result["protocol"] for each in (first, *others)}) == 3


def test_a_test_invoice_never_replaces_the_real_one_with_the_same_key(desk):
    real = Invoice(environment="production")
    stored = desk.finish(real) and desk.published(desk.nfe, real.key)

    assert desk.finish(Invoice(real.number)).result["environment"] == "homologation"
    assert desk.published(desk.nfe, real.key) == stored


@pytest.mark.parametrize("lost", [0, 1])
def test_a_rejected_invoice_can_be_corrected_at_once(desk, sefaz, lost):
    invoice = Invoice()
    if lost:
        sefaz.fail("authorization", "drop_reply", calls=lost)
    rejected = desk.finish(invoice.faulty())

    assert (rejected.state, "598" in rejected.error) == ("rejected", True)
    desk.assert_authorized_once(desk.start(invoice).result)


def test_a_rejection_after_a_crash_is_not_taken_for_the_first_sends_answer(desk, sefaz):
    run = desk.submit(desk.nfe, Invoice().xml)
    run.crash("send")
    run.fail("send")
    desk.skip()
    sefaz.fail("authorization", "cstat", cstat=228)

    desk.run()

    desk.assert_authorized_once(run.result)


def parked_in_doubt(desk, sefaz, invoice, mode):
    sefaz.fail("authorization", mode, calls=1)
    sefaz.fail("query", "cstat", cstat=199, calls=1)
    run = desk.finish(invoice)
    assert (run.state, run.cancel(), run.close("Nobody will wait for it")) == ("parked", False, True)


def test_after_a_close_the_same_invoice_takes_up_the_search(desk, sefaz):
    invoice = Invoice()
    parked_in_doubt(desk, sefaz, invoice, "drop_reply")

    desk.assert_authorized_once(desk.finish(invoice).result)
    assert sefaz.calls(invoice.key) == [("authorization", 100), ("query", 199), ("query", 100)]


def test_after_a_close_other_content_goes_only_once_the_first_is_known_to_be_lost(desk, sefaz):
    first = Invoice()
    parked_in_doubt(desk, sefaz, first, "drop_request")
    second = Invoice(first.number, code=55512349)

    run = desk.start(second)
    desk.skip(HOUR - 60)
    assert first.key in waits_for(run)
    assert sefaz.calls(second.key) == []

    desk.run()
    desk.assert_authorized_once(run.result)
    assert sefaz.calls(first.key)[-1] == ("query", 217)


def test_after_a_close_other_content_finds_and_stores_an_authorization_of_the_first(desk, sefaz):
    first = Invoice()
    parked_in_doubt(desk, sefaz, first, "drop_reply")
    second = Invoice(first.number, code=55512349)

    run = desk.finish(second)

    assert (run.state, first.key in run.error, sefaz.calls(second.key)) == ("parked", True, [])
    assert desk.published(desk.nfe, first.key)


def test_an_unknown_code_parks_and_a_retry_asks_before_it_sends(desk, sefaz):
    invoice = Invoice()
    sefaz.fail("authorization", "cstat", cstat=199, calls=1)
    run = desk.finish(invoice)
    assert (run.state, "199" in run.error) == ("parked", True)

    run.retry()
    desk.run()

    desk.assert_authorized_once(run.result)
    assert [code for _, code in sefaz.calls(invoice.key)] == [199, 217, 100]


def test_a_denial_uses_up_the_number(desk, sefaz):
    invoice = Invoice()
    sefaz.fail("authorization", "cstat", cstat=110, calls=1)

    runs = desk.finish(invoice), desk.finish(Invoice(invoice.number, items=2))

    assert [(run.state, "used up" in run.error) for run in runs] == [("rejected", True)] * 2
    assert len(sefaz.calls(invoice.key)) == 1


def test_after_a_close_a_cancellation_finds_the_authorization_and_keeps_both_files(desk, sefaz):
    invoice = Invoice()
    parked_in_doubt(desk, sefaz, invoice, "drop_reply")

    assert desk.finish({"access_key": invoice.key, "reason": REASON}, desk.cancel).result["cstat"] == 135
    assert verified(desk.published(desk.nfe, invoice.key))["cStat"] == "100"
