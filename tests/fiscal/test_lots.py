"""Lots: one message, a receipt, and an outcome for each invoice."""

import pytest

from retoma import InvalidInput
from tests.fiscal.desk import Invoice, lot_of, waits_for


def receipt_calls(sefaz):
    return sum(sefaz.summary()["calls"].get("receipt", {}).values())


def assert_all_authorized(desk, run, invoices):
    assert [each["access_key"] for each in run.result["invoices"]] == [each.key for each in invoices]
    for entry in run.result["invoices"]:
        desk.assert_authorized_once(entry)


def test_fifty_invoices_take_one_send_and_after_fifteen_seconds_one_receipt_query(desk, sefaz):
    invoices, asked = [Invoice() for _ in range(50)], receipt_calls(sefaz)
    run = desk.start(lot_of(*invoices), desk.lot)

    desk.skip(14.9)
    assert ("receipt" in waits_for(run), receipt_calls(sefaz) - asked) == (True, 0)
    desk.skip(0.2)

    assert_all_authorized(desk, run, invoices)
    assert receipt_calls(sefaz) - asked == 1
    assert all([service for service, _ in sefaz.calls(each.key)].count("query") == 0 for each in invoices)
    assert len(run.labels["access_key"]) == len(run.labels["number"]) == 50


def test_a_rejected_invoice_stops_no_other_and_can_be_corrected(desk):
    good, bad = Invoice(), Invoice()

    result = desk.finish(lot_of(bad.faulty(), good), desk.lot).result

    assert (result["authorized"], result["rejected"]) == (1, 1)
    assert (result["invoices"][0]["state"], "598" in result["invoices"][0]["reason"]) == ("rejected", True)
    desk.assert_authorized_once(desk.start(bad).result)


def test_a_lot_with_no_authorized_invoice_is_rejected(desk):
    run = desk.finish(lot_of(Invoice().faulty(), Invoice().faulty()), desk.lot)

    assert (run.state, run.error.count("598")) == ("rejected", 2)


@pytest.mark.parametrize(
    ("service", "mode", "order"),
    [
        ("authorization", "drop_reply", {}),
        ("authorization", "drop_request", {}),
        ("authorization", "cstat", {"cstat": 108}),
        ("authorization", "cstat", {"cstat": 214}),
        ("receipt", "drop_reply", {}),
        ("receipt", "cstat", {"cstat": 105}),
        ("receipt", "cstat", {"cstat": 106}),
        ("receipt", "cstat", {"cstat": 108}),
        ("receipt", "cstat", {"cstat": 215}),
        ("receipt", "cstat", {"cstat": 656}),
    ],
)
def test_a_fault_on_the_way_ends_with_each_authorized_once(desk, sefaz, service, mode, order):
    invoices = [Invoice() for _ in range(3)]
    sefaz.fail(service, mode, calls=1, **order)

    assert_all_authorized(desk, desk.finish(lot_of(*invoices), desk.lot), invoices)
    assert not any(cstat == 204 for each in invoices for _, cstat in sefaz.calls(each.key))


@pytest.mark.parametrize("step", ["send", "query"])
def test_a_crash_loses_no_receipt(desk, sefaz, step):
    invoices = [Invoice(), Invoice()]
    run = desk.submit(desk.lot, lot_of(*invoices))
    run.crash(step)

    desk.run()

    assert_all_authorized(desk, run, invoices)
    assert all(service != "query" for each in invoices for service, _ in sefaz.calls(each.key))


def test_a_lot_that_stays_in_process_is_asked_about_within_the_budget(desk, sefaz):
    asked, blocks = receipt_calls(sefaz), sefaz.summary()["blocks"]
    sefaz.rules(lot_seconds=1000)
    desk.start(lot_of(Invoice(), Invoice()), desk.lot)

    desk.skip(3590)

    assert (receipt_calls(sefaz) - asked, sefaz.summary()["blocks"]) == (36, blocks)


def test_a_lot_too_large_for_one_message_is_divided(desk, sefaz):
    invoices = [Invoice(items=400) for _ in range(3)]

    assert_all_authorized(desk, desk.finish(lot_of(*invoices), desk.lot), invoices)


def test_a_lot_and_single_submissions_share_their_identities(desk, sefaz):
    before, during, other = Invoice(), Invoice(), Invoice()
    earlier = desk.finish(before)
    lot = desk.start(lot_of(before, during, other), desk.lot)

    twin = desk.finish(during)

    assert [entry["protocol"] for entry in lot.result["invoices"][:2]] == [
        earlier.result["protocol"],
        twin.result["protocol"],
    ]
    assert all(
        [service for service, _ in sefaz.calls(each.key)].count("authorization") == 1
        for each in (before, during)
    )


def test_a_taken_number_parks_the_lot_after_the_others_are_stored(desk, elsewhere):
    theirs, good = Invoice(), Invoice()
    elsewhere.finish(theirs)

    run = desk.finish(lot_of(Invoice(theirs.number, code=55512349), good), desk.lot)

    assert (run.state, theirs.key in run.error, "1 authorized" in run.error) == ("parked", True, True)
    assert desk.published(desk.nfe, good.key)


@pytest.mark.parametrize(
    "other", [{"state": "MG"}, {"issuer": "99999999000191"}, {"environment": "production"}]
)
def test_a_mixed_lot_is_refused(desk, other):
    with pytest.raises(InvalidInput, match="same in the whole lot"):
        desk.submit(desk.lot, lot_of(Invoice(), Invoice(**other)))
