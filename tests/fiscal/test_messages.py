"""Replies as authorities and other people's mocks wrote them, and where calls go."""

import pytest

from retoma_fiscal import endpoints, replies, settings, verdicts
from retoma_fiscal.endpoints import AUTHORIZATION, EVENT, QUERY, RECEIPT, STATES, STATUS, VOIDING, Route
from retoma_fiscal.messages import Signed
from retoma_fiscal.replies import Unreadable
from retoma_fiscal.settings import Settings
from retoma_fiscal.verdicts import Meaning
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
        ("resp_102_inut.xml", "retInutNFe", 102, [102]),
        ("resp_128_135_cancel_v310.xml", "retEnvEvento", 128, []),
    ],
)
def test_the_codes_of_sample_replies_are_read(name, root, outer, inner):
    reply = replies.read(sample(name), root)

    assert (reply.cstat, [protocol.cstat for protocol in reply.protocols]) == (outer, inner)


def test_a_protocol_is_kept_as_written_without_the_envelopes_namespaces():
    body = sample("resp_104_100_sync_rs.xml")

    (protocol,) = replies.read(body, "retEnviNFe").protocols

    assert (protocol.number, protocol.digest) == ("143210000624926", "aWpBMlDjIlWUn2ALNSdwzLi2ntE=")
    assert (protocol.key[:8], protocol.environment) == ("43211105", "homologation")
    assert protocol.xml.replace(' xmlns="http://www.portalfiscal.inf.br/nfe"', "").encode() in body


def test_the_receipt_the_other_key_an_event_and_a_voiding_are_read_from_samples():
    ours = Signed("35261011222333000181550010000001231876543217", "homologation", "", "SP", "")
    queued, taken = (
        verdicts.of_send(ours, replies.read(sample(name), "retEnviNFe"))
        for name in ("resp_103_v310.xml", "resp_104_539.xml")
    )
    cancelled = replies.read(sample("resp_128_135_cancel_v310.xml"), "retEnvEvento")
    voided = verdicts.of_voiding(replies.read(sample("resp_102_inut.xml"), "retInutNFe"))

    assert (queued.meaning, queued.receipt) == (Meaning.QUEUED, "411000002566435")
    assert taken.reason.endswith("taken by access key 35261011222333000181550010000001231123456783.")
    assert verdicts.of_event(cancelled).meaning is Meaning.DONE
    assert [(each.kind, each.sequence, each.number) for each in cancelled.events] == [
        ("110111", 1, "141170000157685")
    ]
    assert (voided.meaning, voided.protocol.number) == (Meaning.DONE, "152250025831513")


def test_alerts_are_kept():
    body = edited(
        sample("resp_104_100_sync_rs.xml"), "</infProt>", "<cMsg>1</cMsg><xMsg>Aviso</xMsg></infProt>"
    )

    assert replies.read(body, "retEnviNFe").protocols[0].alerts == ["1: Aviso"]


def test_a_soap_fault_is_no_answer_and_its_reason_is_shown():
    with pytest.raises(Unreadable, match="Serviço não suportado"):
        replies.read(sample("resp_soap_fault.xml"), "retEnviNFe")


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
        replies.read(body, "retEnviNFe")


def key(state, kind="1"):
    return f"{state}{'0' * 32}{kind}{'0' * 9}"


def authority(key, **settings):
    return endpoints.of_key(Settings(**settings), "", "production", key).authority


def test_an_invoice_goes_to_its_states_authority_unless_it_was_written_for_contingency():
    keys = [key(35), key(21), key(42), key(15), key(35, "6"), key(41, "7")]

    assert [authority(each) for each in keys] == ["SP", "SVAN", "SVRS", "SVRS", "SVC-AN", "SVC-RS"]


def test_all_27_states_have_an_address_for_each_service_and_environment_at_home_and_at_svc():
    defaults, everywhere = Settings(), [AUTHORIZATION, RECEIPT, QUERY, STATUS, EVENT]
    assert len(set(STATES.values())) == 27
    for state in STATES.values():
        homes = [
            endpoints.home(defaults, "", environment, state) for environment in ("production", "homologation")
        ]
        urls = {
            endpoints.url(defaults, route, service) for route in homes for service in (*everywhere, VOIDING)
        }
        assert len(urls) == 12
        urls |= {
            endpoints.url(defaults, endpoints.svc(defaults, route), service)
            for route in homes
            for service in everywhere
        }
        assert all(url.startswith("https://") and "?" not in url for url in urls)
    assert "homologacao" in endpoints.url(defaults, Route("", "homologation", "SP", "SP"), QUERY)


def test_a_states_authority_and_its_svc_can_be_overridden():
    piaui = Route("", "production", "PI", "SVRS")

    assert authority(key(15), authorities={"PA": "SVAN"}) == "SVAN"
    assert endpoints.svc(Settings(), piaui).authority == "SVC-AN"
    assert endpoints.svc(Settings(svc_authorities={"PI": "SVC-RS"}), piaui).authority == "SVC-RS"


def test_one_address_can_be_overridden_and_the_simulators_wins_over_all():
    override, route = (
        {"SP/production/NFeInutilizacao4": "https://localhost/a"},
        Route("", "production", "SP", "SP"),
    )
    simulated = Settings(endpoints=override, sefaz_url="https://localhost:1/{authority}/{environment}/")

    assert endpoints.url(Settings(endpoints=override), route, VOIDING) == "https://localhost/a"
    assert endpoints.url(simulated, route, VOIDING) == "https://localhost:1/SP/production/NFeInutilizacao4"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SEFAZ_URL", "http://localhost"),
        ("ENDPOINTS", '{"XX/production/NFeAutorizacao4": "https://localhost"}'),
        ("TIMEOUT", "nan"),
        ("KEY_QUERIES", "0"),
        ("ISSUERS", "missing.toml"),
        ("PRODUCTION", "perhaps"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"RETOMA_FISCAL_{name}", value)

    with pytest.raises(ValueError, match=f"^RETOMA_FISCAL_{name}: "):
        settings.load()
