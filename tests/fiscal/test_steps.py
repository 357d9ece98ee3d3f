"""Single steps, called directly, with faulty certificates and servers. No call leaves loopback."""

import asyncio
import ssl
import threading
from contextlib import ExitStack, suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import pytest
from pydantic_core import to_jsonable_python

from retoma import Context, Park, RetryLater
from retoma.engine.rules import ProcessState
from retoma_fiscal import certificates, issuing
from retoma_fiscal.client import Unreachable
from retoma_schemas.base import now
from retoma_simulators.sefaz import invoices, pki
from tests.fiscal.support import numbers
from tests.harness import until

HALTED = b"<retEnviNFe><cStat>108</cStat></retEnviNFe>"


class Run:
    """One process's steps, with their results passed on as JSON."""

    def __init__(self, settings, **options):
        self.nfe, self.results = issuing.define(settings), {}
        number = next(numbers)
        self.key, self.document = invoices.access_key(number), invoices.invoice(number, **options)

    def start(self, name, attempt=1):
        names = list(self.nfe.steps)
        earlier = [self.results[step] for step in names[: names.index(name)]]
        context = Context(
            self.nfe,
            ProcessState("process-1", "nfe", now(), now()),
            self.document,
            names,
            earlier,
            attempt,
            None,
        )
        return self.nfe.steps[name].function(context)

    def step(self, name, attempt=1):
        started = self.start(name, attempt)
        result = asyncio.run(started) if self.nfe.steps[name].is_async else started
        self.results[name] = to_jsonable_python(result)
        return result


def signed(settings, **options):
    run = Run(settings, **options)
    run.step("sign")
    return run


@pytest.fixture
def server(sefaz):
    """Makes a TLS server that answers every call alike. Gives its settings and its callers' ports."""
    with ExitStack() as stack:

        def start(status=200, body=b"", trusts=sefaz.certificates, silent=False):
            callers, over = [], threading.Event()

            class Handler(BaseHTTPRequestHandler):
                protocol_version = "HTTP/1.1"

                def do_POST(self):
                    self.rfile.read(int(self.headers["Content-Length"]))
                    callers.append(self.client_address[1])
                    if silent:
                        over.wait()
                    with suppress(OSError):
                        self.send_response(status)
                        self.send_header("Content-Length", str(len(body)))
                        self.send_header("Location", "/elsewhere")
                        self.end_headers()
                        self.wfile.write(body)

            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=trusts / pki.CA_CERTIFICATE)
            tls.verify_mode, tls.maximum_version = ssl.CERT_REQUIRED, ssl.TLSVersion.TLSv1_2
            tls.load_cert_chain(sefaz.certificates / pki.SERVER_IDENTITY)
            http = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            http.socket = tls.wrap_socket(http.socket, server_side=True)
            threading.Thread(target=http.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(http.shutdown)
            stack.callback(over.set)
            return sefaz.settings(sefaz_url=f"https://127.0.0.1:{http.server_port}"), callers

        yield start


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"certificate": None}, "Set RETOMA_FISCAL_CERTIFICATE"),
        ({"certificate": "missing.pfx", "certificate_loader": "pathlib:Path.read_bytes"}, "No such file"),
        ({"certificate": __file__}, "not a PKCS#12 file"),
        ({"certificate_password": "the-wrong-secret"}, "CERTIFICATE_PASSWORD is wrong"),
        ({"certificate_loader": "pathlib:nothing"}, "CERTIFICATE_LOADER"),
        ({"ca_bundle": "missing.pem"}, "CA_BUNDLE"),
    ],
)
def test_a_certificate_that_cannot_be_opened_parks_with_the_reason(sefaz, change, reason):
    with pytest.raises(Park, match=reason) as parked:
        signed(sefaz.settings(**change))
    assert "secret" not in str(parked.value)


@pytest.mark.parametrize(
    ("holder", "lifetime", "reason"),
    [(invoices.ISSUER, timedelta(hours=1), "expired on"), ("99999999000191", pki.LIFETIME, "belongs to")],
)
def test_an_unfit_certificate_parks_until_its_file_is_replaced(sefaz, tmp_path, holder, lifetime, reason):
    path = tmp_path / "a1.pfx"
    path.write_bytes(pki.issue(sefaz.certificates, holder, lifetime))
    run = Run(sefaz.settings(certificate=str(path)))
    with pytest.raises(Park, match=reason):
        run.step("sign")

    path.write_bytes(pki.issue(sefaz.certificates, invoices.ISSUER))
    run.step("sign")

    assert run.step("send").protocol.cstat == 100


def test_a_renewed_certificate_is_taken_up_without_a_restart(sefaz, tmp_path):
    path = tmp_path / "a1.pfx"
    path.write_bytes(pki.issue(sefaz.certificates, invoices.ISSUER))
    run = Run(sefaz.settings(certificate=str(path)))
    before = run.step("sign")

    path.write_bytes(pki.issue(sefaz.certificates, invoices.ISSUER))

    until(lambda: run.step("sign").xml != before.xml)


def with_loader(sefaz, monkeypatch, load):
    monkeypatch.setattr(pki, "issuer_certificate", load)
    return sefaz.settings()


def test_a_fresh_certificate_is_not_loaded_again(sefaz, monkeypatch):
    load = Mock(wraps=pki.issuer_certificate)
    monkeypatch.setattr(certificates, "FRESH_FOR", 3600)

    assert signed(with_loader(sefaz, monkeypatch, load)).step("send").protocol
    assert load.call_count == 1


@pytest.mark.parametrize("outage", [ConnectionRefusedError, TimeoutError, OSError])
def test_a_secret_store_that_is_away_fails_the_step_and_parks_nothing(sefaz, monkeypatch, outage):
    with pytest.raises(outage):
        signed(with_loader(sefaz, monkeypatch, Mock(side_effect=outage)))


def test_opening_a_certificate_leaves_no_file_behind(sefaz, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    signed(sefaz.settings())

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("issuer", ["12ABC34501DE35", "00000000191"])
def test_any_issuer_gets_a_test_certificate_of_its_own(sefaz, issuer):
    assert signed(sefaz.settings(), issuer=issuer).step("send").protocol.cstat == 100


def test_an_invoice_near_the_size_limit_fits_in_a_message(sefaz):
    run = Run(sefaz.settings(), items=968)

    assert 485_000 < len(run.step("sign").xml.encode()) < 500_000
    assert run.step("send").protocol.cstat == 100


def test_nothing_is_signed_or_sent_once_production_is_turned_off(sefaz):
    run = signed(sefaz.settings(), environment="production")
    run.nfe = issuing.define(sefaz.settings(production=False))

    for step in ("sign", "send"):
        with pytest.raises(Park, match="RETOMA_FISCAL_PRODUCTION"):
            run.step(step)
    assert sefaz.calls(run.key) == []


def test_nothing_is_sent_to_a_server_that_cannot_be_verified(sefaz):
    run = signed(sefaz.settings(ca_bundle=None))

    with pytest.raises(Unreachable, match=r"cannot be trusted.*CA_BUNDLE"):
        run.step("send")
    assert sefaz.calls(run.key) == []


def test_a_send_that_finds_no_server_fails_and_is_not_in_doubt(sefaz):
    run = signed(sefaz.settings(sefaz_url=f"https://127.0.0.1:{sefaz.ports.choose()}"))

    with pytest.raises(Unreachable, match="cannot be reached"):
        run.step("send")


def test_a_server_that_refuses_our_certificate_parks(server, tmp_path):
    for (settings, _), sign in (server(403), "HTTP 403"), (server(trusts=pki.ensure(tmp_path)), "UNKNOWN_CA"):
        with pytest.raises(Park, match=f"refused the certificate.*{sign}"):
            signed(settings).step("send")


@pytest.mark.parametrize(
    ("status", "body"),
    [(500, b"<html/>"), (200, b""), (307, b""), pytest.param(200, HALTED + b" " * 2_000_000, id="huge")],
)
def test_an_unreadable_answer_leaves_the_outcome_unknown_after_one_call(server, status, body):
    settings, callers = server(status, body)

    assert signed(settings).step("send").protocol is None
    assert len(callers) == 1


def test_a_query_that_times_out_is_paced_like_an_answered_one(server):
    settings, _ = server(500)
    run = signed(settings)
    run.step("send")
    settings, _ = server(silent=True)
    run.nfe = issuing.define(settings.model_copy(update={"timeout": 2}))

    with pytest.raises(RetryLater, match="did not answer in 2 s") as waiting:
        run.step("query", attempt=3)
    assert waiting.value.after == 60


def test_calls_share_a_connection(server):
    settings, callers = server(500)
    run = signed(settings)

    async def three_sends():
        for _ in range(3):
            await run.start("send")

    asyncio.run(three_sends())

    assert (len(callers), len(set(callers))) == (3, 1)


def test_a_rejection_after_an_interrupted_send_is_checked_before_it_is_believed(sefaz):
    run = signed(sefaz.settings())
    granted = run.step("send").protocol
    sefaz.fail("authorization", "cstat", cstat=228)

    run.step("send", attempt=2)

    assert run.step("query") == granted


@pytest.mark.parametrize("service", ["authorization", "query"])
def test_a_block_is_waited_out_for_the_hour(sefaz, service):
    run = signed(sefaz.settings())
    sefaz.fail("authorization", "down", calls=1)
    run.step("send")
    sefaz.fail(service, "cstat", cstat=656)

    with pytest.raises(RetryLater, match="656") as waiting:
        run.step("query")
    assert waiting.value.after == 3600
