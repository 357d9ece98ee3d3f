"""Processes that version 0.1 left in flight: it recorded the signed bytes, and sent them without a claim."""

from dataclasses import asdict

import pytest

from retoma import Park, Process
from retoma_fiscal import invoice, messages, signing, verdicts
from retoma_fiscal.endpoints import AUTHORIZATION
from retoma_fiscal.messages import Signed
from tests.fiscal.desk import Invoice, waits_for
from tests.fiscal.support import verified


def left_in_flight(desk, document, stops_at, *, sent, answered=False):
    """A process with the results that the earlier version recorded, as plain JSON, up to a step."""
    earlier, client, recorded = Process("nfe", parse=bytes), desk.sefaz.client, {}

    def stop(step):
        if step == stops_at:
            raise Park("upgrading")

    @earlier.step()
    def sign(ctx):
        read = invoice.read(ctx.document, desk.sefaz.settings)
        xml, digest = signing.sign(read.xml, client.keyring.credential(read.issuer))
        return {
            "key": read.key,
            "environment": read.environment,
            "issuer": read.issuer,
            "authority": "SP",
            "digest": digest,
            "xml": xml,
        }

    @earlier.step(cancellable=False)
    async def send(ctx):
        signed = Signed(**ctx.result(sign))
        if sent:
            credential = await client.keyring.get(signed.issuer)
            answer = await client.post(AUTHORIZATION, signed.route, messages.lot([signed]), credential)
            recorded["protocol"] = asdict(verdicts.of_send(signed, answer).protocol)
        stop("send")
        return {"protocol": recorded["protocol"] if answered else None, "note": "a note"}

    @earlier.step(cancellable=False)
    def query(ctx):
        stop("query")
        return recorded["protocol"]

    @earlier.step(cancellable=False)
    def store(ctx):
        stop("store")

    run = desk.finish(document, earlier)
    assert (run.state, run.step) == ("parked", stops_at)
    desk.configure()
    run.retry()
    return run


@pytest.mark.parametrize(
    ("step", "sent", "answered", "calls"),
    [
        ("send", False, False, [217, 100]),
        ("send", True, False, [100, 100]),
        ("query", False, False, [217, 100]),
        ("query", True, False, [100, 100]),
        ("query", True, True, [100]),
        ("store", True, False, [100]),
        ("store", True, True, [100]),
    ],
)
def test_it_ends_authorized_with_the_bytes_that_it_recorded(desk, sefaz, step, sent, answered, calls):
    document = Invoice()
    run = left_in_flight(desk, document, step, sent=sent, answered=answered)

    desk.run()

    desk.assert_authorized_once(run.result)
    assert run.results["sign"]["xml"].encode() in desk.published(desk.nfe, document.key)
    assert desk.finish(document).result == run.result
    assert [code for _, code in sefaz.calls(document.key)] == calls


def test_it_never_moves_to_svc_and_neither_does_its_twin(desk, sefaz):
    document = Invoice()
    run = left_in_flight(desk, document, "query", sent=True)
    sefaz.fail(None, "cstat", cstat=108, authority="SP")
    sefaz.svc("SP")
    desk.skip()
    twin = desk.start(document)

    desk.skip(1800)

    assert (run.state, twin.state) == ("waiting", "waiting")


def test_an_invoice_that_it_completed_does_not_move_to_svc_when_submitted_again(desk, elsewhere, sefaz):
    document, earlier = Invoice(), Process("nfe", parse=bytes)
    protocol = elsewhere.finish(document).result["protocol"]

    @earlier.step()
    async def store(ctx):
        await ctx.publish(document.key, ctx.document, "application/xml")

    desk.finish(elsewhere.published(desk.nfe, document.key), earlier)
    sefaz.fail(None, "cstat", cstat=108, authority="SP")
    sefaz.svc("SP")
    run = desk.start(document)
    desk.skip(1800)
    assert "halted" in waits_for(run)

    sefaz.recover()
    desk.run()
    assert verified(desk.published(desk.nfe, document.key))["nProt"] == run.result["protocol"] == protocol
