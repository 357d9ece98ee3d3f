"""Given an invoice, when SEFAZ answers with a code, then this is what it means."""

from dataclasses import replace

import pytest

from retoma_fiscal.messages import Signed
from retoma_fiscal.replies import Protocol, Registration, Reply
from retoma_fiscal.verdicts import Meaning, of_event, of_query, of_receipt, of_send, of_voiding

INVOICE = Signed("1" * 44, "homologation", "11222333000181", "SP", "our-digest", "<NFe/>")
GRANTED = Protocol(INVOICE.key, "homologation", 100, "Autorizado", "135", "our-digest", "", [], "")


def reply(cstat, *protocols):
    return Reply(cstat, "a reason", list(protocols))


def processed(cstat, **changes):
    return reply(104, replace(GRANTED, cstat=cstat, **changes))


@pytest.mark.parametrize("cstat", [100, 120, 150])
def test_an_authorization_of_our_content_is_success(cstat):
    protocol = replace(GRANTED, cstat=cstat)

    assert of_send(INVOICE, reply(104, protocol)).protocol == protocol
    assert of_query(INVOICE, reply(cstat, protocol)).protocol == protocol


def successes(judge):
    return {code for code in range(10_000) if (verdict := judge(code)) and verdict.meaning is Meaning.DONE}


def event(cstat):
    return Reply(
        128, "a reason", events=[Registration(INVOICE.key, "110111", 1, cstat, "", "135", "", "", "")]
    )


def test_no_other_code_is_ever_success():
    authorized = {100, 120, 150}

    assert successes(lambda code: of_send(INVOICE, processed(code))) == authorized
    assert successes(lambda code: of_receipt(INVOICE, processed(code))) == authorized
    assert successes(lambda code: of_query(INVOICE, reply(code, GRANTED))) == authorized
    assert successes(lambda code: of_query(INVOICE, reply(100, replace(GRANTED, cstat=code)))) == authorized
    assert successes(lambda code: of_event(event(code))) == {135, 155}
    assert successes(lambda code: of_voiding(reply(code, GRANTED))) == {102, 563}
    assert not successes(lambda code: of_send(INVOICE, reply(code)))
    assert not successes(lambda code: of_event(reply(code)))


@pytest.mark.parametrize("cstat", [110, 301, 302, 303])
def test_a_refusal_that_comes_with_a_protocol_is_a_denial(cstat):
    verdict = of_send(INVOICE, processed(cstat))

    assert (verdict.meaning, verdict.protocol.cstat) == (Meaning.USED_UP, cstat)


@pytest.mark.parametrize(
    ("answer", "meaning"),
    [
        (processed(204), Meaning.UNSETTLED),
        (processed(218), Meaning.UNSETTLED),
        (processed(635), Meaning.UNSETTLED),
        (reply(999), Meaning.UNSETTLED),
        (reply(103), Meaning.UNSETTLED),
        (reply(104), Meaning.UNSETTLED),
        (reply(100), Meaning.UNSETTLED),
        (processed(100, key="2" * 44), Meaning.UNSETTLED),
        (processed(100, number=""), Meaning.UNSETTLED),
        (processed(539), Meaning.TAKEN),
        (processed(199), Meaning.NEEDS_PERSON),
        (processed(203), Meaning.BARRED),
        (reply(281), Meaning.BARRED),
        (processed(778), Meaning.REJECTED),
        (processed(1115), Meaning.REJECTED),
        (processed(302, number=""), Meaning.REJECTED),
        (processed(206), Meaning.USED_UP),
        (reply(452), Meaning.LATER),
        (reply(286), Meaning.LATER),
        (reply(114), Meaning.SVC_CLOSED),
        (processed(213), Meaning.BARRED),
        (reply(225), Meaning.REJECTED),
        (reply(108), Meaning.HALTED),
        (reply(656), Meaning.BLOCKED),
    ],
)
def test_the_answer_to_a_send(answer, meaning):
    assert of_send(INVOICE, answer).meaning is meaning


@pytest.mark.parametrize(
    ("answer", "meaning"),
    [
        (reply(217), Meaning.ABSENT),
        (reply(101, GRANTED), Meaning.USED_UP),
        (reply(561), Meaning.TAKEN),
        (reply(562), Meaning.TAKEN),
        (reply(613), Meaning.TAKEN),
        (reply(999), Meaning.UNSETTLED),
        (reply(100), Meaning.UNSETTLED),
        (reply(109), Meaning.HALTED),
        (reply(656), Meaning.BLOCKED),
    ],
)
def test_the_answer_to_a_query(answer, meaning):
    assert of_query(INVOICE, answer).meaning is meaning


@pytest.mark.parametrize("cstat", [215, 526, 1234])
def test_a_rejected_query_does_not_reject_the_invoice(cstat):
    assert of_query(INVOICE, reply(cstat)).meaning is Meaning.NEEDS_PERSON


@pytest.mark.parametrize(
    ("difference", "meaning"),
    [({"digest": "another"}, Meaning.TAKEN), ({"environment": "production"}, Meaning.NEEDS_PERSON)],
)
def test_a_protocol_for_something_else_is_never_attached(difference, meaning):
    protocol = replace(GRANTED, **difference)

    for verdict in of_send(INVOICE, reply(104, protocol)), of_query(INVOICE, reply(100, protocol)):
        assert (verdict.meaning, verdict.protocol) == (meaning, None)


def test_a_protocol_without_a_digest_counts_only_as_the_answer_to_our_own_send():
    protocol = replace(GRANTED, digest="")

    assert of_send(INVOICE, reply(104, protocol)).protocol == protocol
    assert of_query(INVOICE, reply(100, protocol)).meaning is Meaning.NEEDS_PERSON
