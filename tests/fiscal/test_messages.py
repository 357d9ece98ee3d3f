"""Replies as authorities and other people's mocks wrote them, and where calls go."""

import pytest

from retoma_fiscal import endpoints, settings
from retoma_fiscal.endpoints import AUTHORIZATION, QUERY
from retoma_fiscal.messages import Unreadable, read_reply
from retoma_fiscal.settings import Settings
from tests.fiscal.support import edited, sample


@pytest.mark.parametrize(
    ("name", "root", "outer", "inner"),
    [
        ("resp_104_100_sync_rs.xml", "retEnviNFe", 104, [100]),
        ("resp_104_204.xml", "retEnviNFe", 104, [204]),
        ("resp_104_539.xml", "retEnviNFe", 104, [539]),
        ("resp_103_v310.xml", "retEnviNFe", 103, []),
        ("resp_100_query_v310.xml", "retConsSitNFe", 100, [100]),
        ("resp_217.xml", "retConsSitNFe", 217, []),
        ("resp_104_100_receipt_v310.xml", "retConsReciNFe", 104, [100]),
        ("resp_105_v310.xml", "retConsReciNFe", 105, []),
        ("resp_107_status.xml", "retConsStatServ", 107, []),
    ],
)
def test_the_codes_of_sample_replies_are_read(name, root, outer, inner):
    reply = read_reply(sample(name), root)

    assert (reply.cstat, [protocol.cstat for protocol in reply.protocols]) == (outer, inner)


def test_a_protocol_is_kept_as_written_without_the_envelopes_namespaces():
    body = sample("resp_104_100_sync_rs.xml")

    (protocol,) = read_reply(body, "retEnviNFe").protocols

    assert (protocol.number, protocol.digest) == ("143210000624926", "aWpBMlDjIlWUn2ALNSdwzLi2ntE=")
    assert (protocol.key[:8], protocol.environment) == ("43211105", "homologation")
    assert protocol.xml.replace(' xmlns="http://www.portalfiscal.inf.br/nfe"', "").encode() in body


def test_alerts_are_kept():
    body = edited(
        sample("resp_104_100_sync_rs.xml"), "</infProt>", "<cMsg>1</cMsg><xMsg>Aviso</xMsg></infProt>"
    )

    assert read_reply(body, "retEnviNFe").protocols[0].alerts == ["1: Aviso"]


def test_a_soap_fault_is_no_answer_and_its_reason_is_shown():
    with pytest.raises(Unreadable, match="Serviço não suportado"):
        read_reply(sample("resp_soap_fault.xml"), "retEnviNFe")


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html><body>Bad gateway</body></html>",
        b"<retEnviNFe/>",
        b"<retEnviNFe><cStat>ok</cStat></retEnviNFe>",
        b"<retEnviNFe><cStat>104</cStat><protNFe/></retEnviNFe>",
        b"<!DOCTYPE a><retEnviNFe><cStat>104</cStat></retEnviNFe>",
    ],
)
def test_anything_else_is_no_answer(body):
    with pytest.raises(Unreadable):
        read_reply(body, "retEnviNFe")


def key(state, kind="1"):
    return f"{state}{'0' * 32}{kind}{'0' * 9}"


def test_an_invoice_goes_to_its_states_authority_unless_it_was_written_for_contingency():
    keys = [key(35), key(21), key(42), key(15), key(35, "6"), key(41, "7")]

    assert [endpoints.authority_of(each) for each in keys] == [
        "SP",
        "SVAN",
        "SVRS",
        "SVRS",
        "SVC-AN",
        "SVC-RS",
    ]


def test_every_authority_has_its_own_address_for_each_environment_and_service():
    for authority in {endpoints.authority_of(key(state, kind)) for state in range(11, 54) for kind in "167"}:
        urls = {
            endpoints.url(Settings(), authority, environment, service)
            for environment in ("production", "homologation")
            for service in (AUTHORIZATION, QUERY)
        }
        assert len(urls) == 4
        assert all(url.startswith("https://") and "?" not in url for url in urls)
    assert "homologacao" in endpoints.url(Settings(), "SP", "homologation", QUERY)


def test_one_address_can_be_overridden_and_the_simulators_wins_over_all():
    override = {"SP/production/NFeAutorizacao4": "https://localhost/a"}
    simulated = Settings(endpoints=override, sefaz_url="https://localhost:1/")

    assert (
        endpoints.url(Settings(endpoints=override), "SP", "production", AUTHORIZATION)
        == "https://localhost/a"
    )
    assert (
        endpoints.url(simulated, "SP", "production", AUTHORIZATION) == "https://localhost:1/NFeAutorizacao4"
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SEFAZ_URL", "http://localhost"),
        ("ENDPOINTS", '{"XX/production/NFeAutorizacao4": "https://localhost"}'),
        ("TIMEOUT", "nan"),
        ("PRODUCTION", "perhaps"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"RETOMA_FISCAL_{name}", value)

    with pytest.raises(ValueError, match=f"^RETOMA_FISCAL_{name}: "):
        settings.load()
