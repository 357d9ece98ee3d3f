"""With the default settings, no pattern of faults, twins and retries earns a 656."""

import pytest

from retoma_simulators.sefaz.invoices import ISSUERS
from retoma_simulators.sefaz.pki import PASSWORD
from tests.fiscal.desk import Invoice, waits_for

HOUR = 3600


def count(sefaz, key, service):
    return [name for name, _ in sefaz.calls(key)].count(service)


@pytest.mark.parametrize(("mode", "order"), [("drop_reply", {}), ("down", {}), ("cstat", {"cstat": 999})])
def test_twins_and_manual_retries_share_nine_queries_an_hour(desk, sefaz, mode, order):
    invoice, blocks = Invoice(), sefaz.summary()["blocks"]
    sefaz.fail("authorization", "drop_reply", calls=1)
    sefaz.fail("query", mode, **order)
    runs = [desk.start(invoice) for _ in range(3)]

    for _ in range(60):
        desk.skip(60)
        for run in runs:
            run.retry()

    assert count(sefaz, invoice.key, "query") == 9
    assert sefaz.summary()["blocks"] == blocks


def test_after_a_long_run_of_faults_the_next_query_is_at_most_a_quarter_of_an_hour_away(desk, sefaz):
    sefaz.rules(key_queries=1000)
    for minutes in (5, 20, 50, 130):
        sefaz.fail("authorization", "drop_reply", calls=1)
        sefaz.fail("query", "down")
        run = desk.start(Invoice())
        desk.skip(minutes * 60)
        sefaz.recover()

        desk.skip(16 * 60)

        desk.assert_authorized_once(run.result)


def test_calls_that_find_no_server_cost_no_budget(desk, sefaz):
    sefaz.fail("authorization", "drop_reply", calls=1)
    sefaz.fail("query", "down", calls=1)
    run = desk.start(Invoice())
    desk.configure(sefaz_url=f"https://127.0.0.1:{sefaz.ports.choose()}")
    for _ in range(30):
        desk.skip(1)
        run.retry()
    assert run.attempts.count("query") > 20

    desk.configure()
    desk.skip()

    desk.assert_authorized_once(run.result)


def test_an_invoice_that_is_rejected_again_and_again_stays_under_the_limit(desk, sefaz):
    invoice, blocks = Invoice(), sefaz.summary()["blocks"]

    runs = [desk.start(invoice.faulty()) for _ in range(35)]

    assert count(sefaz, invoice.key, "authorization") == 26
    assert "budget" in waits_for(runs[-1])
    assert sefaz.summary()["blocks"] == blocks


def test_a_block_pauses_that_issuer_on_that_service_for_the_hour(desk, sefaz):
    asking = Invoice()
    sefaz.fail("authorization", "drop_reply", calls=1)
    sefaz.fail("query", "down", calls=1)
    in_doubt = desk.start(asking)
    sefaz.fail("authorization", "cstat", cstat=656, calls=1)
    blocked, following = desk.start(Invoice()), Invoice()
    held, unwanted = desk.start(following), desk.start(Invoice())
    other_issuer = desk.start(Invoice(issuer=ISSUERS["MG"]))

    desk.skip(HOUR - 1)
    held.retry()
    desk.skip()

    assert (in_doubt.state, other_issuer.state) == ("completed", "completed")
    assert ("656" in waits_for(blocked), "656" in waits_for(held)) == (True, True)
    assert (sefaz.calls(following.key), unwanted.cancel()) == ([], True)
    desk.skip(2)
    assert (blocked.state, held.state) == ("completed", "completed")


@pytest.mark.parametrize("cstat", [108, 109])
def test_a_halt_pauses_the_authority_and_its_status_is_asked_every_three_minutes(desk, sefaz, cstat):
    asked = count(sefaz, "status", "status")
    sefaz.fail(None, "cstat", cstat=cstat, authority="SP")
    waiting = [Invoice(), Invoice(), Invoice(issuer=ISSUERS["MG"])]
    desk.configure(
        issuers=None, certificate=str(sefaz.certificates / "{issuer}.pfx"), certificate_password=PASSWORD
    )
    runs = [desk.start(each) for each in waiting]

    assert desk.start(Invoice(state="MG")).state == "completed"
    desk.skip(15 * 60 + 1)
    assert [len(sefaz.calls(each.key)) for each in waiting] == [1, 0, 0]
    assert count(sefaz, "status", "status") - asked == 5

    sefaz.recover()
    desk.skip(181)
    assert [run.state for run in runs] == ["completed"] * 3
    assert not any(event.type == "SubProcessFailed" for run in runs for event in run.events)


def test_a_company_in_several_states_has_one_budget_for_the_status_of_their_svc(desk, sefaz):
    blocks = sefaz.summary()["blocks"]
    sefaz.fail(None, "cstat", cstat=108, authority="SVRS")
    for state in "RJ", "SC", "ES":
        desk.start(Invoice(state=state))

    desk.skip(HOUR - 60)

    assert sefaz.summary()["blocks"] == blocks


@pytest.mark.parametrize("cstat", [203, 213, 281, 291, 781])
def test_an_issuer_that_sefaz_turns_away_is_paused_alone(desk, sefaz, cstat):
    sefaz.fail("authorization", "cstat", cstat=cstat, calls=1)
    following = Invoice()
    runs = desk.start(Invoice()), desk.start(following)

    assert all(str(cstat) in waits_for(run) for run in runs)
    assert sefaz.calls(following.key) == []
    assert desk.start(Invoice(issuer=ISSUERS["MG"])).state == "completed"
    desk.skip(301)
    assert [run.state for run in runs] == ["completed"] * 2


def test_an_irregular_issuer_has_that_invoice_rejected_and_the_next_held(desk, sefaz):
    sefaz.fail("authorization", "cstat", cstat=301, calls=1)

    assert desk.start(Invoice()).state == "rejected"
    assert "301" in waits_for(desk.start(Invoice()))


def test_a_day_of_answers_that_settle_nothing_parks_the_process(desk, sefaz):
    sefaz.rules(key_queries=1000)
    sefaz.fail(None, "cstat", cstat=999)
    run = desk.start(Invoice())

    desk.skip(23 * HOUR)
    assert run.state == "waiting"
    desk.skip(2 * HOUR)
    assert (run.state, "999" in run.error) == ("parked", True)
