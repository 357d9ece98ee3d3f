"""The issuers file, and certificates that are good, bad, renewed and about to expire."""

import codecs
import subprocess
import sys
from datetime import timedelta
from unittest.mock import Mock

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from retoma import InvalidInput
from retoma_fiscal import certificates, issuers
from retoma_fiscal.settings import Settings
from retoma_simulators.sefaz import pki
from retoma_simulators.sefaz.invoices import ISSUER, ISSUERS
from tests.fiscal.desk import Invoice, waits_for
from tests.harness import clean_environment

OTHER = ISSUERS["MG"]
READ = "pathlib:Path.read_bytes"


@pytest.fixture(autouse=True)
def _files_are_always_read_again(monkeypatch):
    monkeypatch.setattr(certificates, "FRESH_FOR", 0)
    monkeypatch.setattr(issuers, "FRESH_FOR", 0)


@pytest.fixture
def folder(desk, sefaz, tmp_path, monkeypatch):
    """Two issuers, of which the first has turned production on."""
    for issuer, name in (ISSUER, "first.pfx"), (OTHER, "second.pfx"):
        (tmp_path / name).write_bytes(pki.issuer_certificate(sefaz.certificates / f"{issuer}.pfx"))
    (tmp_path / "password").write_bytes(codecs.BOM_UTF8 + f"{pki.PASSWORD}\r\n".encode())
    monkeypatch.setenv("FIRST_PASSWORD", pki.PASSWORD)
    text = f"""
        [issuers."11.222.333/0001-81"]
        certificate = "first.pfx"
        password_env = "FIRST_PASSWORD"
        production = true
        [issuers.{OTHER}]
        certificate = "second.pfx"
        password_file = "password"
    """
    (tmp_path / "issuers.toml").write_text(text, "utf-8-sig", newline="\r\n")
    desk.configure(issuers=tmp_path / "issuers.toml", certificate_loader=READ)
    return tmp_path


def test_each_issuer_has_its_certificate_and_its_own_production_switch(desk, folder):
    for invoice in Invoice(environment="production"), Invoice(issuer=OTHER):
        desk.assert_authorized_once(desk.finish(invoice).result)

    with pytest.raises(InvalidInput, match=f"production, which is off for issuer {OTHER}"):
        desk.finish(Invoice(issuer=OTHER, environment="production"))
    with pytest.raises(InvalidInput, match="99999999000191 is not in the file"):
        desk.finish(Invoice(issuer="99999999000191"))


def test_nothing_is_sent_once_production_is_turned_off(desk, sefaz, folder):
    invoice, file = Invoice(environment="production"), folder / "issuers.toml"
    run = desk.submit(desk.nfe, invoice.xml)
    run.fail("send")
    desk.skip()

    file.write_bytes(file.read_bytes().replace(b"true", b"false"))
    desk.run()

    assert (run.state, "production" in run.error, sefaz.calls(invoice.key)) == ("parked", True, [])


def test_a_file_that_breaks_later_stops_nobody(desk, folder):
    desk.finish(Invoice())
    (folder / "issuers.toml").write_text("[issuers")

    with capture_logs() as logs:
        assert desk.finish(Invoice()).state == "completed"
    assert [entry["log_level"] for entry in logs] == ["error"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'[issuers.{ISSUER}]\npassword = top-secret"', "not valid TOML .at line 2"),
        (f'[issuers.{ISSUER}]\npassword = "top-secret"', "certificate: Field required"),
        (f'[issuers.{ISSUER}]\ncertificate = "a"\npasword = "top-secret"', "pasword"),
        (f'[issuers.{ISSUER}]\ncertificate = "a"\nproduction = "no"', "production"),
        (f'[issuers.{ISSUER}]\ncertificate = "a"\npassword = "top-secret"\npassword_env = "B"', "only one"),
        ('[issuers.acme]\ncertificate = "a"', "not named by a CNPJ"),
        (f'[{ISSUER}]\ncertificate = "a"', "must hold tables"),
    ],
)
def test_a_bad_file_is_refused_without_showing_a_password(tmp_path, text, words):
    with pytest.raises(ValueError, match=words) as refused:
        issuers.parse(text, tmp_path / "issuers.toml")
    assert "top-secret" not in str(refused.value)


def test_without_a_file_the_variables_describe_every_issuer(desk, sefaz):
    variables = {
        "issuers": None,
        "certificate": str(sefaz.certificates / "{issuer}.pfx"),
        "certificate_password": pki.PASSWORD,
    }
    assert Settings().why_off("production", ISSUER)
    assert sefaz.settings(production=False).why_off("production", ISSUER)

    desk.configure(**variables, production=True)

    for issuer in "12ABC34501DE35", "00000000191":
        desk.assert_authorized_once(desk.finish(Invoice(issuer=issuer, environment="production")).result)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"certificate": None}, "Set RETOMA_FISCAL_CERTIFICATE"),
        ({"certificate": "missing.pfx", "certificate_loader": READ}, "No such file"),
        ({"certificate": __file__}, "not a PKCS#12 file"),
        ({"certificate_password": "the-wrong-secret"}, "password is wrong"),
        ({"certificate_loader": "pathlib:nothing"}, "CERTIFICATE_LOADER"),
        ({"ca_bundle": "missing.pem"}, "CA_BUNDLE"),
    ],
)
def test_a_certificate_that_cannot_be_opened_is_named_as_the_reason(desk, sefaz, change, reason):
    good = {"certificate": str(sefaz.certificates / "{issuer}.pfx"), "certificate_password": pki.PASSWORD}
    desk.configure(issuers=None, **good | change)

    said = waits_for(desk.start(Invoice()))

    assert (reason in said, "secret" in said) == (True, False)


@pytest.mark.parametrize(
    ("holder", "lifetime", "reason"),
    [(ISSUER, timedelta(hours=1), "expired on"), ("99999999000191", pki.LIFETIME, "belongs to")],
)
def test_an_unfit_certificate_pauses_its_issuer_alone_until_the_file_is_replaced(
    desk, sefaz, folder, holder, lifetime, reason
):
    good = (folder / "first.pfx").read_bytes()
    (folder / "first.pfx").write_bytes(pki.issue(sefaz.certificates, holder, lifetime))
    run = desk.start(Invoice())
    assert reason in waits_for(run)
    assert desk.start(Invoice(issuer=OTHER)).state == "completed"

    (folder / "first.pfx").write_bytes(good)
    desk.skip(301)

    desk.assert_authorized_once(run.result)


def test_a_new_certificate_ends_the_pause_and_signs_what_sefaz_turned_away(desk, sefaz, folder):
    invoice = Invoice()
    sefaz.fail("authorization", "cstat", cstat=291, calls=1)
    run = desk.start(invoice)

    (folder / "first.pfx").write_bytes(pki.issue(sefaz.certificates, ISSUER))
    run.retry()
    desk.skip()

    desk.assert_authorized_once(run.result)
    assert len({call["sha256"] for call in sefaz.ledger(invoice.key)["calls"]}) == 2


def test_a_renewal_does_not_change_the_bytes_of_a_resend(desk, sefaz, folder):
    invoice = Invoice()
    sefaz.fail("authorization", "drop_request", calls=1)
    sefaz.fail("query", "down", calls=1)
    run = desk.start(invoice)

    (folder / "first.pfx").write_bytes(pki.issue(sefaz.certificates, ISSUER))
    desk.run()

    desk.assert_authorized_once(run.result)
    sends = [
        call["sha256"] for call in sefaz.ledger(invoice.key)["calls"] if call["service"] == "authorization"
    ]
    assert (len(sends), len(set(sends))) == (2, 1)


@pytest.mark.parametrize(("days", "warnings"), [(29, 1), (31, 0)])
def test_an_expiry_is_warned_of_thirty_days_ahead_and_once_a_day(desk, sefaz, folder, days, warnings):
    # A test certificate's life begins yesterday.
    (folder / "first.pfx").write_bytes(pki.issue(sefaz.certificates, ISSUER, timedelta(days=days + 1)))

    with capture_logs() as logs:
        assert [desk.finish(Invoice()).state for _ in range(2)] == ["completed"] * 2

    assert len([entry for entry in logs if "expires on" in entry["reason"]]) == warnings
    expiry = REGISTRY.get_sample_value(
        "retoma_fiscal_certificate_expiry_timestamp_seconds", {"issuer": ISSUER}
    )
    assert round((expiry - desk.now.timestamp()) / 86400) == days


def test_the_check_names_each_issuer_and_fails_if_one_needs_attention(sefaz, folder):
    (folder / "first.pfx").write_bytes(pki.issue(sefaz.certificates, ISSUER, timedelta(days=11)))
    env = clean_environment() | {"RETOMA_FISCAL_ISSUERS": str(folder / "issuers.toml")}

    checked = subprocess.run([sys.executable, "-m", "retoma_fiscal"], env=env, capture_output=True, text=True)

    first, second = checked.stdout.splitlines()
    assert (checked.returncode, "Renew it" in first, "good until" in second) == (1, True, True)


def test_a_fresh_certificate_is_not_loaded_again(desk, monkeypatch):
    monkeypatch.setattr(pki, "issuer_certificate", load := Mock(wraps=pki.issuer_certificate))
    monkeypatch.setattr(certificates, "FRESH_FOR", 3600)
    desk.configure()

    assert (desk.finish(Invoice()).state, load.call_count) == ("completed", 1)


def test_a_secret_store_that_is_away_fails_the_step(desk, monkeypatch):
    monkeypatch.setattr(pki, "issuer_certificate", Mock(side_effect=ConnectionRefusedError))
    desk.configure()

    run = desk.start(Invoice())

    assert (run.state, run.error) == ("waiting", "ConnectionRefusedError")


def test_opening_a_certificate_leaves_no_file_behind(desk, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    desk.configure()

    assert (desk.finish(Invoice()).state, list(tmp_path.iterdir())) == ("completed", [])
