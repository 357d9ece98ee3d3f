"""The simulator refuses what SEFAZ refuses, so that passing it means something."""

import ssl
from dataclasses import replace

import httpx
import pytest
from lxml import etree

from retoma_fiscal import invoice, messages, signing
from retoma_fiscal.certificates import Keyring
from retoma_fiscal.endpoints import AUTHORIZATION, QUERY
from retoma_fiscal.sefaz import Sefaz
from retoma_simulators.sefaz import invoices, prepare
from tests.fiscal.support import assert_valid, edited, numbers

NFE = "http://www.portalfiscal.inf.br/nfe"


class Caller:
    def __init__(self, simulator):
        self.settings = simulator.settings()
        self.keyring = Keyring(self.settings)
        self.signer = Sefaz(self.settings)

    def signed(self, number=None, **options):
        document = invoices.invoice(number or next(numbers), **options)
        return self.signer.sign(invoice.read(document, self.settings))

    def post(self, service, content_type, body, tls=None):
        tls = tls or self.keyring.credential(invoices.ISSUER).tls
        with httpx.Client(verify=tls, trust_env=False, timeout=60) as client:
            url = f"{self.settings.sefaz_url}/{service.name}"
            return client.post(url, content=body, headers={"Content-Type": content_type})

    def code(self, service, payload, change=lambda body: body):
        content_type, body = messages.request(service, payload)
        answer = self.post(service, content_type, change(body)).raise_for_status().content
        assert_valid(etree.tostring(etree.fromstring(answer)[0][0][0]), service.reply)
        reply = messages.read_reply(answer, service.reply)
        return (reply.protocols or [reply])[0].cstat

    def send(self, signed, change=lambda body: body):
        return self.code(AUTHORIZATION, messages.lot(signed), change)

    def query(self, signed):
        return self.code(QUERY, messages.key_query(signed))


@pytest.fixture(scope="module")
def caller(simulator):
    return Caller(simulator)


def test_an_invoice_is_unknown_then_authorized_then_a_duplicate(sefaz, caller):
    signed = caller.signed()

    codes = [caller.query(signed), caller.send(signed), caller.send(signed), caller.query(signed)]

    assert codes == [217, 100, 204, 100]
    assert [code for _, code in sefaz.calls(signed.key)] == codes
    assert [granted["digest"] for granted in sefaz.ledger(signed.key)["authorizations"]] == [signed.digest]


def test_a_number_is_authorized_under_one_key_in_each_environment(caller):
    number = next(numbers)
    caller.send(caller.signed(number))
    other = caller.signed(number, code=55512349)

    assert (caller.send(other), caller.query(other)) == (539, 562)
    assert caller.send(caller.signed(number, environment="production")) == 100


@pytest.mark.parametrize(
    ("old", "new", "cstat"),
    [
        ("<indSinc>1", "<indSinc>0", 452),
        ("<vPag>25.00", "<vPag>26.00", 297),
        ('URI="#NFe', 'URI="#other', 298),
        ("<X509Certificate>MII", "<X509Certificate>AAA", 290),
        ("<ide>", "\n<ide>", 588),
        ("</ide>", "</ide> ", 588),
        ("<natOp>Venda</natOp>", f'<n:natOp xmlns:n="{NFE}">Venda</n:natOp>', 404),
        ("<ide>", '<ide xmlns:x="urn:x">', 587),
        ("<natOp>Venda</natOp>", "", 225),
        ('encoding="UTF-8"', 'encoding="ISO-8859-1"', 402),
        pytest.param("Venda", "x" * 520_000, 214, id="too large"),
    ],
)
def test_a_faulty_message_is_rejected(sefaz, caller, old, new, cstat):
    signed = caller.signed()

    assert caller.send(signed, lambda body: edited(body, old, new)) == cstat
    assert sefaz.ledger(signed.key)["authorizations"] == []


@pytest.mark.parametrize(
    ("signer", "old", "new", "cstat"),
    [
        ("11222333000262", "Venda", "Venda", 100),
        ("99999999000191", "Venda", "Venda", 213),
        (invoices.ISSUER, "<serie>1", "<serie>2", 502),
        (invoices.ISSUER, invoices.HOMOLOGATION_NAME, "Cliente", 598),
    ],
)
def test_a_well_signed_invoice_must_still_be_the_signers_and_consistent(caller, signer, old, new, cstat):
    number = next(numbers)
    unsigned = invoice.read(invoices.invoice(number), caller.settings).xml.replace(old, new)
    xml, _ = signing.sign(unsigned, caller.keyring.credential(signer))

    assert caller.send(replace(caller.signed(number), xml=xml)) == cstat


def test_a_signer_from_another_authority_is_rejected(sefaz, caller, tmp_path):
    foreign = sefaz.settings(certificate=prepare(tmp_path, sefaz.port)["RETOMA_FISCAL_CERTIFICATE"])

    assert caller.send(Sefaz(foreign).sign(invoice.read(invoices.invoice(next(numbers)), foreign))) == 293


def test_a_caller_without_a_certificate_is_turned_away(sefaz, caller):
    signed = caller.signed()
    anonymous = ssl.create_default_context(cafile=caller.settings.ca_bundle)

    with pytest.raises(httpx.TransportError):
        caller.post(AUTHORIZATION, *messages.request(AUTHORIZATION, messages.lot(signed)), tls=anonymous)
    assert sefaz.calls(signed.key) == []


def test_what_is_not_a_soap_call_of_the_service_gets_a_fault(caller):
    content_type, body = messages.request(QUERY, messages.key_query(caller.signed()))
    other_type, other_body = messages.request(AUTHORIZATION, "<enviNFe/>")

    for request in ("text/xml", body), (other_type, body), (content_type, other_body), (content_type, b"<"):
        answer = caller.post(QUERY, *request)
        assert (answer.status_code, b"soap:Fault" in answer.content) == (400, True)


def test_a_dropped_reply_hides_an_authorization_that_outlives_a_crash(sefaz, caller):
    signed = caller.signed()
    sefaz.fail("authorization", "drop_reply", calls=1)
    with pytest.raises(httpx.TransportError):
        caller.send(signed)

    sefaz.child.kill()
    sefaz.start()

    assert (caller.query(signed), caller.send(signed)) == (100, 204)


def test_a_failure_lasts_for_its_calls_or_until_cleared_and_spares_other_keys(sefaz, caller):
    signed, other = caller.signed(), caller.signed()
    sefaz.fail("authorization", "cstat", cstat=108, calls=2)
    sefaz.fail("query", "down", key=signed.key)

    assert [caller.send(signed) for _ in range(3)] == [108, 108, 100]
    assert caller.query(other) == 217
    for _ in range(2):
        with pytest.raises(httpx.HTTPStatusError, match="503"):
            caller.query(signed)
    sefaz.recover()
    assert caller.query(signed) == 100


@pytest.mark.parametrize("order", [b"{", b'{"service": "query", "mode": "cstat"}', b'{"service": "other"}'])
def test_a_bad_order_is_refused(sefaz, order):
    assert sefaz.control.post("/failures", content=order).status_code == 422
    assert sefaz.control.get("/failures").json() == []
