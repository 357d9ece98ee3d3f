"""Only what was never sent goes to SVC, and no number is authorized both there and at home."""

import random

import pytest
from lxml import etree

from retoma_fiscal import claims, endpoints, svc, voiding
from retoma_fiscal.invoice import reread
from retoma_simulators.sefaz import pki
from tests.fiscal.desk import REASON, Invoice, lot_of, waits_for
from tests.fiscal.support import edited


@pytest.fixture(autouse=True)
def _no_number_is_authorized_twice(sefaz):
    before = sefaz.summary()["authorized_twice"]
    yield
    assert sefaz.summary()["authorized_twice"] == before


def outage(sefaz, state="SP", status=107):
    sefaz.fail(None, "cstat", cstat=108, authority=state)
    sefaz.svc(state, status)


def written_for_svc(desk, invoice):
    return svc.moved(*reread(invoice.xml), "SVC-AN", desk.now).xml.encode()


def void(desk, invoice):
    request = {"issuer": invoice.key[6:20], "state": "SP", "series": 1, "reason": REASON}
    return desk.finish(request | {"first": invoice.number, "last": invoice.number}, desk.void)


@pytest.mark.parametrize(("state", "authority", "kind"), [("SP", "SVC-AN", "6"), ("PR", "SVC-RS", "7")])
def test_an_invoice_moves_and_either_key_finds_it(desk, sefaz, state, authority, kind):
    invoice = Invoice(state=state)
    outage(sefaz, state)

    run = desk.finish(invoice)

    key = run.result["access_key"]
    desk.assert_authorized_once(run.result)
    assert (key[:34], key[34], key[35:43]) == (invoice.key[:34], kind, invoice.key[35:43])
    assert (run.result["authority"], run.result["original_access_key"]) == (authority, invoice.key)
    assert desk.published(desk.nfe, invoice.key) == desk.published(desk.nfe, key)
    assert run.labels["access_key"] == sorted([invoice.key, key])


def test_resubmitting_either_form_after_the_outage_issues_nothing(desk, sefaz):
    invoice = Invoice()
    outage(sefaz)
    result = desk.finish(invoice).result
    sefaz.recover()
    desk.skip(600)
    calls = sefaz.calls(invoice.key), sefaz.calls(result["access_key"])

    assert desk.finish(invoice).result == desk.finish(desk.published(desk.nfe, invoice.key)).result == result
    assert desk.finish(Invoice(invoice.number, items=2)).state == "parked"
    assert (sefaz.calls(invoice.key), sefaz.calls(result["access_key"])) == calls
    assert desk.finish(Invoice()).result["authority"] == "SP"


def test_the_contingency_fields_go_before_the_references(desk, sefaz):
    reference = f"<NFref><refNFe>{Invoice().key}</refNFe></NFref>"
    outage(sefaz)

    result = desk.finish(edited(Invoice().xml, "</verProc>", f"</verProc>{reference}")).result

    desk.assert_authorized_once(result)
    ide = etree.fromstring(desk.published(desk.nfe, result["access_key"])).find(".//{*}ide")
    assert [etree.QName(each).localname for each in ide[-3:]] == ["dhCont", "xJust", "NFref"]


@pytest.mark.parametrize("mode", ["drop_reply", "drop_request"])
def test_one_whose_outcome_is_unknown_waits_for_home_and_so_does_its_twin(desk, sefaz, mode):
    invoice = Invoice()
    sefaz.fail("authorization", mode, calls=1)
    sefaz.fail("query", "cstat", cstat=108, calls=1)
    first = desk.start(invoice)
    outage(sefaz)
    twin, rival = desk.start(invoice), desk.start(Invoice(invoice.number, items=2))

    desk.skip(1800)
    assert desk.start(Invoice()).result["authority"] == "SVC-AN"
    assert {first.state, twin.state, rival.state} == {"waiting"}

    sefaz.recover()
    desk.run()
    assert (first.result["access_key"], twin.result, rival.state) == (invoice.key, first.result, "parked")


def test_a_lost_reply_of_svc_is_asked_for_there_even_when_home_is_back(desk, sefaz):
    invoice = Invoice()
    outage(sefaz)
    desk.finish(Invoice())
    sefaz.fail("authorization", "drop_reply", calls=1)
    sefaz.fail("query", "down", calls=1)
    run = desk.start(invoice)
    sefaz.recover()

    desk.run()

    assert (run.result["authority"], sefaz.calls(invoice.key)) == ("SVC-AN", [])


@pytest.mark.parametrize("status", [113, 114])
def test_nothing_moves_unless_svc_answers_107(desk, sefaz, status):
    outage(sefaz, status=status)
    run = desk.start(Invoice())

    desk.skip(1800)

    assert "halted" in waits_for(run)


def test_nothing_moves_for_an_issuer_that_has_not_turned_it_on(desk, sefaz):
    desk.configure(
        issuers=None, certificate=str(sefaz.certificates / "{issuer}.pfx"), certificate_password=pki.PASSWORD
    )
    outage(sefaz)
    run = desk.start(Invoice())

    desk.skip(1800)

    assert "halted" in waits_for(run)


def test_one_lost_reply_is_no_outage(desk, sefaz):
    sefaz.svc("SP")
    sefaz.fail("authorization", "drop_reply", calls=1)

    assert [desk.finish(Invoice()).result["authority"] for _ in range(2)] == ["SP", "SP"]


def test_an_authority_that_answers_only_errors_is_down(desk, sefaz):
    sefaz.svc("SP")
    sefaz.fail(None, "down", authority="SP")

    first, second = desk.start(Invoice()), desk.start(Invoice())

    assert (first.state, second.result["authority"]) == ("waiting", "SVC-AN")


def test_one_that_svc_turns_away_as_it_closes_goes_home_as_it_was_written(desk, sefaz):
    outage(sefaz)
    desk.finish(Invoice())
    sefaz.recover()
    sefaz.svc("SP", 114)
    invoice = Invoice()

    assert desk.finish(invoice).result["access_key"] == invoice.key


def test_a_number_that_home_is_known_to_hold_never_moves(desk, elsewhere, sefaz):
    theirs, voided = Invoice(), Invoice()
    elsewhere.finish(theirs)
    desk.finish(Invoice(theirs.number, code=55512349))
    assert void(desk, voided).result
    outage(sefaz)
    desk.finish(Invoice())

    runs = desk.start(Invoice(theirs.number, items=2)), desk.start(voided)
    desk.skip(1800)

    assert all("halted" in waits_for(run) for run in runs)


def test_a_number_that_svc_holds_cannot_be_voided_at_home(desk, sefaz):
    invoice = Invoice()
    outage(sefaz)
    key = desk.finish(invoice).result["access_key"]
    sefaz.recover()

    run = void(desk, invoice)

    assert (run.state, key in run.error) == ("rejected", True)


def test_a_moved_invoice_is_corrected_at_home_and_cancelled_at_svc_by_its_original_key(desk, sefaz):
    invoice = Invoice()
    outage(sefaz)
    key = desk.finish(invoice).result["access_key"]
    sefaz.recover()

    assert (
        desk.finish({"access_key": invoice.key, "correction": REASON}, desk.correct).result["access_key"]
        == key
    )
    assert desk.finish({"access_key": invoice.key, "reason": REASON}, desk.cancel).result["access_key"] == key
    assert [call["authority"] for call in sefaz.ledger(key)["calls"]] == ["SVC-AN", "SP", "SVC-AN"]
    assert desk.published(desk.cancel, invoice.key) == desk.published(desk.cancel, key) is not None


def test_a_lot_moves(desk, sefaz):
    outage(sefaz)

    result = desk.finish(lot_of(Invoice(), Invoice()), desk.lot).result

    assert [each["authority"] for each in result["invoices"]] == ["SVC-AN"] * 2


@pytest.mark.parametrize("seed", range(4))
def test_no_mix_of_faults_crashes_twins_and_rivals_authorizes_a_number_twice(desk, sefaz, seed):
    chance = random.Random(seed)
    # The simulator counts in real time, and here hours are skipped.
    sefaz.rules(key_queries=1000, status_calls=1000, receipt_queries=1000, rejections=1000)
    firsts = [Invoice() for _ in range(12)]
    rivals = [Invoice(each.number, **chance.choice([{"items": 2}, {"code": 55512349}])) for each in firsts]
    runs = []
    for turn in range(12):
        sefaz.recover()
        sefaz.svc("SP", chance.choice([107, 107, 114]))
        for mode in "drop_reply", "drop_request":
            sefaz.fail(None, mode, share=0.3, seed=seed * 100 + turn + len(mode))
        if chance.random() < 0.5:
            sefaz.fail(
                None, **chance.choice([{"mode": "down"}, {"mode": "cstat", "cstat": 108}]), authority="SP"
            )
        for _ in range(3):
            recent = slice(max(turn - 2, 0), turn + 1)
            runs.append(
                desk.submit(desk.nfe, chance.choice(chance.choice([firsts, firsts, rivals])[recent]).xml)
            )
            if chance.random() < 0.3:
                runs[-1].crash(chance.choice(["send", "query", "store"]))
        desk.skip(chance.choice([1, 200, 1500]))
    sefaz.recover()
    desk.run()

    for number in {run.labels["number"][0] for run in runs}:
        of_number = [run for run in runs if run.labels["number"] == [number]]
        results = [run.result for run in of_number if run.state == "completed"]
        desk.assert_authorized_once(results[0])
        assert all(result == results[0] for result in results)
        winner = next(run.document for run in of_number if run.state == "completed")
        assert all(run.state == ("completed" if run.document == winner else "parked") for run in of_number)


def test_an_invoice_whose_authority_refuses_connections_moves(desk, sefaz, monkeypatch):
    simulated, closed = endpoints.url, f"https://127.0.0.1:{sefaz.ports.choose()}"
    monkeypatch.setattr(
        endpoints,
        "url",
        lambda settings, route, service: simulated(settings, route, service) if route.is_svc else closed,
    )
    sefaz.svc("SP")

    assert desk.finish(Invoice()).result["authority"] == "SVC-AN"


def test_one_that_was_lost_on_its_way_to_svc_goes_home_an_hour_after_svc_closed(desk, sefaz):
    outage(sefaz)
    desk.finish(Invoice())
    sefaz.fail("authorization", "drop_request", calls=1, authority="SVC-AN")
    sefaz.fail("query", "down", authority="SVC-AN")
    invoice = Invoice()
    run = desk.start(invoice)
    desk.skip(200)
    sefaz.recover()
    sefaz.svc("SP", 114)
    sefaz.fail("authorization", "drop_reply", authority="SVC-AN")

    desk.skip(3300)
    assert (run.state, sefaz.calls(invoice.key)) == ("waiting", [])
    desk.skip(1300)

    assert run.result["access_key"] == invoice.key


def with_a_stuck_queue(desk, sefaz):
    """A lot that is taken, and that queries by key do not show however long they ask."""
    sefaz.rules(lot_seconds=1000, key_queries=1000, receipt_queries=1000, status_calls=1000)
    invoices = Invoice(), Invoice()
    run = desk.start(lot_of(*invoices), desk.lot)
    assert "receipt" in waits_for(run)
    return run, invoices


def test_one_that_is_stuck_in_the_queue_at_home_never_moves(desk, sefaz):
    before = sefaz.summary()["authorized"]
    run, _ = with_a_stuck_queue(desk, sefaz)
    sefaz.fail("authorization", "cstat", cstat=108, authority="SP")
    sefaz.svc("SP")

    desk.skip(4500)

    assert (run.state, sefaz.summary()["authorized"] - before) == ("waiting", 2)


def test_one_that_is_stuck_in_the_queue_at_svc_never_goes_home(desk, sefaz):
    outage(sefaz)
    desk.finish(Invoice())
    run, invoices = with_a_stuck_queue(desk, sefaz)
    sefaz.recover()
    sefaz.svc("SP", 114)

    desk.skip(4500)

    assert (run.state, [sefaz.calls(each.key) for each in invoices]) == ("waiting", [[], []])


def test_a_voided_number_is_not_sent_in_an_invoice_written_for_svc(desk, sefaz):
    invoice = Invoice()
    assert void(desk, invoice).result
    sefaz.svc("SP")

    run = desk.finish(written_for_svc(desk, invoice))

    assert (run.state, sefaz.calls(run.labels["access_key"][0])) == ("rejected", [])
    assert "voided" in run.error


def test_a_number_that_is_voided_while_its_invoice_is_being_moved_is_not_sent(desk, sefaz, monkeypatch):
    invoice, covers = Invoice(), voiding.covers
    assert void(desk, invoice).result
    outage(sefaz)
    desk.finish(Invoice())
    before = sefaz.summary()["authorized"]

    async def voided_just_before_the_claim(ctx, draft):
        claim = await claims.CLAIMS.get(ctx, claims.name(draft.environment, draft.key))
        return claim is not None and await covers(ctx, draft)

    monkeypatch.setattr(voiding, "covers", voided_just_before_the_claim)
    run = desk.start(invoice)
    sefaz.recover()
    desk.run()

    assert (run.state, sefaz.summary()["authorized"]) == ("rejected", before)
