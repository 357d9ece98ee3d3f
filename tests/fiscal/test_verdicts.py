"""Given an invoice, when SEFAZ answers with a code, then this is what it means."""

from dataclasses import replace
from itertools import accumulate

import pytest

from retoma_fiscal.messages import Protocol, Reply, Signed
from retoma_fiscal.settings import Settings
from retoma_fiscal.verdicts import Meaning, of_query, of_send, wait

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


def test_no_other_code_is_ever_success():
    others = set(range(10_000)) - {100, 120, 150}

    assert not [code for code in others if of_send(INVOICE, processed(code)).protocol]
    assert not [code for code in others if of_send(INVOICE, reply(code)).protocol]
    assert not [code for code in others if of_query(INVOICE, reply(code, GRANTED)).protocol]
    assert not [c for c in others if of_query(INVOICE, reply(100, replace(GRANTED, cstat=c))).protocol]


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
        (processed(539), Meaning.NEEDS_PERSON),
        (processed(199), Meaning.NEEDS_PERSON),
        (processed(203), Meaning.NEEDS_PERSON),
        (reply(281), Meaning.NEEDS_PERSON),
        (processed(778), Meaning.REJECTED),
        (processed(1115), Meaning.REJECTED),
        (processed(110), Meaning.REJECTED),
        (processed(213), Meaning.REJECTED),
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
        (reply(217), Meaning.NOT_RECEIVED),
        (reply(101, GRANTED), Meaning.REJECTED),
        (reply(561), Meaning.NEEDS_PERSON),
        (reply(562), Meaning.NEEDS_PERSON),
        (reply(613), Meaning.NEEDS_PERSON),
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


@pytest.mark.parametrize("difference", [{"digest": "another"}, {"environment": "production"}])
def test_a_protocol_for_something_else_is_never_attached(difference):
    protocol = replace(GRANTED, **difference)

    for verdict in of_send(INVOICE, reply(104, protocol)), of_query(INVOICE, reply(100, protocol)):
        assert (verdict.meaning, verdict.protocol) == (Meaning.NEEDS_PERSON, None)


def test_a_protocol_without_a_digest_counts_only_as_the_answer_to_our_own_send():
    protocol = replace(GRANTED, digest="")

    assert of_send(INVOICE, reply(104, protocol)).protocol == protocol
    assert of_query(INVOICE, reply(100, protocol)).meaning is Meaning.NEEDS_PERSON


@pytest.mark.parametrize("meaning", [Meaning.UNSETTLED, Meaning.HALTED, Meaning.BLOCKED])
def test_default_waits_keep_under_ten_queries_for_a_key_in_any_hour(meaning):
    defaults = Settings()
    times = list(accumulate((wait(meaning, queries, defaults) for queries in range(1, 1500)), initial=0))

    assert all(tenth - first > 3600 for first, tenth in zip(times, times[9:], strict=False))


def test_a_block_is_waited_out_for_the_hour_and_a_halt_for_three_minutes():
    assert [wait(Meaning.BLOCKED, queries, Settings()) for queries in (0, 1, 50)] == [3600] * 3
    assert wait(Meaning.HALTED, 0, Settings()) == 180
