"""The simulator refuses what SEFAZ refuses, so that passing it means something. No client code is used."""

import re
import sqlite3
import ssl
from contextlib import closing
from datetime import timedelta
from functools import cache
from importlib.resources import files

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12
from lxml import etree

from retoma_fiscal import signing
from retoma_fiscal.certificates import Credential
from retoma_simulators.sefaz import invoices, pki
from retoma_simulators.sefaz.checks import schema
from retoma_simulators.sefaz.keys import check_digit
from retoma_simulators.sefaz.ledger import Ledger
from retoma_simulators.sefaz.states import STATES
from tests.fiscal.support import Simulator, edited, numbers
from tests.harness.waiting import until

NFE = "http://www.portalfiscal.inf.br/nfe"
OTHER = "99999999000191"
REASON = "Erro de digitação no pedido"
# By a request's root: the service, its method, and the schema of its reply.
SERVICES = {
    "enviNFe": ("NFeAutorizacao4", "nfeAutorizacaoLote", "nfe/schemas/v4_0/retEnviNFe_v4.00.xsd"),
    "consReciNFe": (
        "NFeRetAutorizacao4",
        "nfeRetAutorizacaoLote",
        "nfe/schemas/v4_0/retConsReciNFe_v4.00.xsd",
    ),
    "consSitNFe": ("NFeConsultaProtocolo4", "nfeConsultaNF", "nfe/schemas/v4_0/retConsSitNFe_v4.00.xsd"),
    "consStatServ": ("NFeStatusServico4", "nfeStatusServicoNF", "nfe/schemas/v4_0/retConsStatServ_v4.00.xsd"),
    "inutNFe": ("NFeInutilizacao4", "nfeInutilizacaoNF", "nfe/schemas/v4_0/retInutNFe_v4.00.xsd"),
    "envEvento": (
        "NFeRecepcaoEvento4",
        "nfeRecepcaoEvento",
        "nfe_evento_generico/schemas/v1_0/retEnvEvento_v1.00.xsd",
    ),
}


def identity(pfx):
    return pkcs12.load_key_and_certificates(pfx, pki.PASSWORD.encode())[:2]


def message(root, content, version="4.00"):
    return f'<{root} xmlns="{NFE}" versao="{version}">{content}</{root}>'


def lot(*signed, synchronous=None):
    mode = int(len(signed) == 1 if synchronous is None else synchronous)
    return message("enviNFe", f"<idLote>1</idLote><indSinc>{mode}</indSinc>{''.join(signed)}")


def key_of(signed):
    return re.search(r'Id="NFe(\w+)"', signed)[1]


def query(signed):
    return message("consSitNFe", f"<tpAmb>2</tpAmb><xServ>CONSULTAR</xServ><chNFe>{key_of(signed)}</chNFe>")


def receipt(number):
    return message("consReciNFe", f"<tpAmb>2</tpAmb><nRec>{number}</nRec>")


def status(state="SP"):
    return message("consStatServ", f"<tpAmb>2</tpAmb><cUF>{STATES[state].code}</cUF><xServ>STATUS</xServ>")


def field(reply, name):
    return reply.findtext(f".//{{*}}{name}")


class Caller:
    def __init__(self, simulator):
        self.simulator = simulator
        self.identity = cache(lambda holder: identity(pki.issue(simulator.certificates, holder)))
        self.tls = cache(lambda holder: self.presenting(self.identity(holder)))

    def presenting(self, identity=None):
        folder, pem = self.simulator.certificates, serialization.Encoding.PEM
        tls = ssl.create_default_context(cafile=folder / pki.CA_CERTIFICATE)
        if identity:
            key = identity[0].private_bytes(
                pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
            (folder / "caller.pem").write_bytes(key + identity[1].public_bytes(pem))
            tls.load_cert_chain(folder / "caller.pem")
        return tls

    def sign(self, xml, signer):
        key, certificate = self.identity(signer) if isinstance(signer, str) else signer
        root = etree.fromstring(xml.encode(), etree.XMLParser(remove_blank_text=True))
        credential = Credential("", certificate, key, None)
        return signing.sign(etree.tostring(root, encoding="unicode"), credential)[0]

    def invoice(self, number=None, change=lambda xml: xml, signer=None, **options):
        xml = invoices.invoice(number or next(numbers), **options).decode()
        return self.sign(change(xml), signer or options.get("issuer", invoices.ISSUER))

    def for_svc(self, number):
        def moved(xml):
            old = key_of(xml)
            body = f"{old[:34]}6{old[35:43]}"
            entry = f"</verProc><dhCont>2027-01-04T09:00:00-03:00</dhCont><xJust>{REASON}</xJust>"
            xml = xml.replace(old, body + check_digit(body)).replace("</verProc>", entry)
            return xml.replace(f"1</tpEmis><cDV>{old[-1]}", f"6</tpEmis><cDV>{check_digit(body)}")

        return self.invoice(number, moved)

    def event(self, signed, kind, sequence, details, author=None):
        key = key_of(signed)
        author = author or key[6:20]
        info = (
            f'<infEvento Id="ID{kind}{key}{sequence:02}"><cOrgao>{key[:2]}</cOrgao><tpAmb>2</tpAmb>'
            f"<CNPJ>{author}</CNPJ><chNFe>{key}</chNFe><dhEvento>2027-01-04T10:00:00-03:00</dhEvento>"
            f"<tpEvento>{kind}</tpEvento><nSeqEvento>{sequence}</nSeqEvento><verEvento>1.00</verEvento>"
            f'<detEvento versao="1.00">{details}</detEvento></infEvento>'
        )
        event = self.sign(message("evento", info, "1.00"), author)
        return message("envEvento", f"<idLote>1</idLote>{event}", "1.00")

    def cancellation(self, signed, protocol="1" * 15, reason=REASON, **options):
        details = f"<descEvento>Cancelamento</descEvento><nProt>{protocol}</nProt><xJust>{reason}</xJust>"
        return self.event(signed, 110111, 1, details, **options)

    def correction(self, signed, sequence):
        xsd = etree.parse(str(files("nfelib") / "nfe_evento_cce/schemas/v1_0/e110110_v1.00.xsd"))
        terms = xsd.find(".//{*}element[@name='xCondUso']//{*}enumeration").get("value")
        details = f"<descEvento>Carta de Correcao</descEvento><xCorrecao>{REASON}</xCorrecao>"
        return self.event(signed, 110110, sequence, f"{details}<xCondUso>{terms}</xCondUso>")

    def voiding(self, first, last, issuer=invoices.ISSUER):
        info = (
            f'<infInut Id="ID3527{issuer}55009{first:09}{last:09}"><tpAmb>2</tpAmb><xServ>INUTILIZAR</xServ>'
            f"<cUF>35</cUF><ano>27</ano><CNPJ>{issuer}</CNPJ><mod>55</mod><serie>9</serie>"
            f"<nNFIni>{first}</nNFIni><nNFFin>{last}</nNFFin><xJust>{REASON}</xJust></infInut>"
        )
        return self.sign(message("inutNFe", info), issuer)

    def post(
        self, payload, at="SP/homologation/", by=invoices.ISSUER, change=lambda body: body, headers=None
    ):
        service, method, _ = SERVICES[re.match(r"<(\w+)", payload)[1]]
        body = (
            '<?xml version="1.0" encoding="UTF-8"?><s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope">'
            f'<s:Body><nfeDadosMsg xmlns="{NFE}/wsdl/{service}">{payload}</nfeDadosMsg></s:Body></s:Envelope>'
        )
        headers = headers or {"Content-Type": f'application/soap+xml; action="{NFE}/wsdl/{service}/{method}"'}
        with httpx.Client(
            verify=self.tls(by) if isinstance(by, str) else by, trust_env=False, timeout=60
        ) as client:
            url = f"https://127.0.0.1:{self.simulator.port}/{at}{service}"
            return client.post(url, content=change(body.encode()), headers=headers)

    def ask(self, payload, *place, **options):
        reply = etree.fromstring(self.post(payload, *place, **options).raise_for_status().content)[0][0][0]
        # nfelib's schemas for events are older than the alphanumeric CNPJ.
        numeric = etree.tostring(reply).replace(b"12ABC34501DE35", invoices.ISSUER.encode())
        schema(SERVICES[re.match(r"<(\w+)", payload)[1]][2]).assertValid(etree.fromstring(numeric))
        return reply

    def code(self, payload, *place, **options):
        codes = [int(found.text) for found in self.ask(payload, *place, **options).iter("{*}cStat")]
        return codes[1] if codes[0] in (104, 128) else codes[0]


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    # Apart from the session's, since these tests change its rules and earn blocks.
    with closing(Simulator(tmp_path_factory.mktemp("sefaz"))) as simulator:
        simulator.start()
        yield Caller(simulator)


@pytest.fixture(autouse=True)
def sefaz(caller):
    yield caller.simulator
    control = caller.simulator.control
    for path in "/failures", "/blocks":
        control.delete(path).raise_for_status()
    put(caller.simulator, "/rules")
    put(caller.simulator, "/svc/SP", cstat=114)


def put(sefaz, path, **body):
    sefaz.control.put(path, json=body).raise_for_status()


def order(sefaz, **body):
    return sefaz.control.post("/failures", json=body).raise_for_status().headers["Location"]


def summary(sefaz):
    return sefaz.control.get("/summary").json()


def test_an_invoice_is_unknown_then_authorized_then_a_duplicate(sefaz, caller):
    signed = caller.invoice(ibs_cbs=True)

    codes = [caller.code(payload) for payload in (query(signed), lot(signed), lot(signed), query(signed))]

    assert codes == [217, 100, 204, 100]
    assert [code for _, code in sefaz.calls(key_of(signed))] == codes
    (granted,) = sefaz.ledger(key_of(signed))["authorizations"]
    assert f"<DigestValue>{granted['digest']}<" in signed


def test_a_number_is_authorized_under_one_key_in_each_environment(caller):
    number = next(numbers)
    caller.code(lot(caller.invoice(number)))
    other, real = caller.invoice(number, code=55512349), caller.invoice(number, environment="production")

    assert (caller.code(lot(other)), caller.code(query(other))) == (539, 562)
    assert (caller.code(lot(real)), caller.code(lot(real), "SP/production/")) == (252, 100)


def test_each_state_is_served_by_its_own_authority_alone(caller):
    for state in STATES.values():
        signed = caller.invoice(state=state.name)
        wrong = "MG" if state.home != "MG" else "SP"

        assert caller.code(lot(signed), f"{wrong}/homologation/") == 410
        assert caller.code(lot(signed), f"{state.home}/homologation/") == 100
        assert caller.code(query(signed), "") == 100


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
    signed = caller.invoice()

    assert caller.code(lot(signed), change=lambda body: edited(body, old, new)) == cstat
    assert sefaz.ledger(key_of(signed))["authorizations"] == []


@pytest.mark.parametrize(
    ("signer", "old", "new", "cstat"),
    [
        ("11222333000262", "Venda", "Venda", 100),
        (OTHER, "Venda", "Venda", 213),
        (invoices.ISSUER, "<serie>1", "<serie>2", 502),
        (invoices.ISSUER, invoices.HOMOLOGATION_NAME, "Cliente", 598),
    ],
)
def test_a_well_signed_invoice_must_still_be_the_signers_and_consistent(caller, signer, old, new, cstat):
    assert caller.code(lot(caller.invoice(change=lambda xml: xml.replace(old, new), signer=signer))) == cstat


def test_a_foreign_or_expired_certificate_can_neither_sign_nor_connect(sefaz, caller, tmp_path):
    foreign = identity(pki.issue(pki.ensure(tmp_path), invoices.ISSUER))
    expired = identity(pki.issue(sefaz.certificates, invoices.ISSUER, timedelta(hours=1)))
    signed = caller.invoice()

    assert [caller.code(lot(caller.invoice(signer=signer))) for signer in (foreign, expired)] == [293, 291]
    for presented in foreign, expired, None:
        with pytest.raises(httpx.TransportError):
            caller.post(lot(signed), by=caller.presenting(presented))
    assert sefaz.calls(key_of(signed)) == []


def test_what_is_not_a_soap_call_of_the_service_gets_a_fault(caller):
    for options in (
        {"headers": {"Content-Type": "text/xml"}},
        {"headers": {"Content-Type": 'application/soap+xml; action="other"'}},
        {"change": lambda body: edited(body, "wsdl/NFeStatusServico4", "wsdl/NFeAutorizacao4")},
        {"change": lambda body: b"<"},
    ):
        answer = caller.post(status(), **options)
        assert (answer.status_code, b"soap:Fault" in answer.content) == (400, True)


def test_a_lot_gives_a_receipt_that_leads_its_sender_to_each_verdict(caller):
    first, second = caller.invoice(), caller.invoice(signer=OTHER)
    assert caller.code(lot(first, second, synchronous=True)) == 764

    number = field(caller.ask(lot(first, second)), "nRec")

    verdicts = caller.ask(receipt(number)).iter("{*}infProt")
    assert [(field(it, "chNFe"), field(it, "cStat")) for it in verdicts] == [
        (key_of(first), "100"),
        (key_of(second), "213"),
    ]
    assert caller.code(receipt(number), by=OTHER) == 223
    assert caller.code(receipt(number), "MG/homologation/") == caller.code(receipt("9" * 15)) == 106


def test_a_lot_in_process_hides_its_invoices_and_holds_their_numbers(sefaz, caller):
    put(sefaz, "/rules", lot_seconds=3600)
    signed = caller.invoice()

    number = field(caller.ask(lot(signed, caller.invoice())), "nRec")

    assert [caller.code(payload) for payload in (receipt(number), query(signed), lot(signed))] == [
        105,
        217,
        635,
    ]


@pytest.mark.parametrize("issuer", [invoices.ISSUER, invoices.ISSUERS["PR"]])
def test_an_invoice_is_corrected_and_then_cancelled(sefaz, caller, issuer):
    signed = caller.invoice(issuer=issuer)
    assert caller.code(caller.cancellation(signed)) == 494
    protocol = field(caller.ask(lot(signed)), "nProt")

    for payload, cstat in [
        (caller.correction(signed, 1), 135),
        (caller.correction(signed, 1), 573),
        (caller.correction(signed, 21), 594),
        (caller.cancellation(signed), 222),
        (caller.cancellation(signed, protocol, reason="curto"), 493),
        (caller.cancellation(signed, protocol, author=OTHER), 574),
        (caller.cancellation(signed, protocol).replace("Erro", "Eco"), 297),
        (caller.cancellation(signed, protocol), 135),
        (caller.cancellation(signed, protocol), 573),
        (caller.correction(signed, 2), 580),
        (lot(signed), 218),
        (query(signed), 101),
    ]:
        assert caller.code(payload) == cstat

    kinds = [field(record, "tpEvento") for record in caller.ask(query(signed)).iter("{*}procEventoNFe")]
    assert (
        kinds == [event["type"] for event in sefaz.ledger(key_of(signed))["events"]] == ["110110", "110111"]
    )


def test_a_cancellation_can_come_too_late(sefaz, caller):
    put(sefaz, "/rules", cancel_within=0)
    signed = caller.invoice()

    assert caller.code(caller.cancellation(signed, field(caller.ask(lot(signed)), "nProt"))) == 501


@pytest.mark.parametrize("issuer", [invoices.ISSUER, invoices.ISSUERS["PR"]])
def test_a_number_is_either_voided_or_authorized(sefaz, caller, issuer):
    caller.code(lot(caller.invoice(30, series=9, issuer=issuer)))

    voided, again = (caller.ask(caller.voiding(10, 19, issuer)) for _ in range(2))

    assert (field(voided, "cStat"), field(again, "cStat")) == ("102", "563")
    assert (
        field(voided, "nProt")
        == field(again, "nProt")
        == sefaz.control.get("/voidings").json()[-1]["protocol"]
    )
    ranges = (19, 20), (30, 31), (41, 40), (100, 10_100)
    assert [caller.code(caller.voiding(*ends, issuer)) for ends in ranges] == [256, 241, 224, 201]
    codes = [caller.code(lot(caller.invoice(number, series=9, issuer=issuer))) for number in (9, 10, 19, 20)]
    assert codes == [100, 206, 206, 100]


def test_svc_takes_only_its_own_kind_while_it_is_open_and_can_authorize_a_number_again(sefaz, caller):
    number, svc = next(numbers), "SVC-AN/homologation/"
    normal, moved = caller.invoice(number), caller.for_svc(number)
    assert [caller.code(status()), caller.code(status(), svc), caller.code(lot(moved), svc)] == [
        107,
        114,
        114,
    ]
    assert caller.code(status(), "SVC-RS/homologation/") == 410

    for cstat in 113, 107:
        put(sefaz, "/svc/SP", cstat=cstat)
        assert caller.code(status(), svc) == cstat

    assert (caller.code(lot(normal), svc), caller.code(lot(moved))) == (713, 570)
    assert (caller.code(lot(normal)), caller.code(query(normal), svc)) == (100, 217)
    assert summary(sefaz)["authorized_twice"] == []
    protocol = field(caller.ask(lot(moved), svc), "nProt")
    assert summary(sefaz)["authorized_twice"] == [[key_of(normal), key_of(moved)]]
    assert [caller.code(caller.correction(moved, 1), at) for at in (svc, "SP/homologation/")] == [491, 135]
    assert caller.code(caller.cancellation(moved, protocol), svc) == 135
    assert caller.post(caller.voiding(1, 1), svc).status_code == 404


def test_an_eleventh_query_for_a_key_blocks_that_caller_on_that_service(sefaz, caller):
    signed, other = caller.invoice(), caller.invoice()
    before = summary(sefaz)["blocks"]

    assert [caller.code(query(signed)) for _ in range(11)] == [217] * 10 + [656]

    assert [caller.code(query(other)), caller.code(query(other), by=OTHER), caller.code(lot(other))] == [
        656,
        217,
        100,
    ]
    (block,) = summary(sefaz)["blocks"][len(before) :]
    assert (block["caller"], block["service"], block["subject"]) == (invoices.ISSUER, "query", key_of(signed))
    put(sefaz, "/rules", window=0.001, block=0.2)
    until(lambda: caller.code(query(signed)) == 217)


def test_every_service_has_its_limit(sefaz, caller):
    put(sefaz, "/rules", receipt_queries=2, status_calls=2, rejections=2, event_rejections=2)
    signed = caller.invoice(signer=OTHER)
    assert [caller.code(lot(caller.invoice())) for _ in range(3)] == [100] * 3

    for payload in (
        lot(signed),
        receipt("9" * 15),
        status(),
        caller.cancellation(signed),
        caller.voiding(2, 1),
    ):
        assert [caller.code(payload) == 656 for _ in range(3)] == [False, False, True]


def test_a_dropped_reply_hides_an_authorization_that_outlives_a_crash(sefaz, caller):
    lost, signed = caller.invoice(), caller.invoice()
    for mode, document in ("drop_request", lost), ("drop_reply", signed):
        order(sefaz, service="authorization", mode=mode, calls=1)
        with pytest.raises(httpx.TransportError):
            caller.post(lot(document))

    sefaz.child.kill()
    sefaz.start()

    assert [caller.code(payload) for payload in (query(lost), query(signed), lot(signed))] == [217, 100, 204]


def test_a_seed_decides_which_share_of_the_calls_fails(sefaz, caller):
    def struck(seed):
        path = order(sefaz, mode="cstat", cstat=109, share=0.3, seed=seed)
        codes = [caller.code(status()) for _ in range(10)]
        sefaz.control.delete(path).raise_for_status()
        return codes

    first = struck(1)

    assert set(first) == {107, 109}
    assert struck(1) == first != struck(2)


def test_an_outage_takes_all_services_of_one_authority_whatever_else_is_ordered(sefaz, caller):
    signed = caller.invoice()
    order(sefaz, service="authorization", mode="drop_reply", share=0.99)
    order(sefaz, authority="SP", mode="cstat", cstat=108)

    for payload in (
        lot(signed),
        query(signed),
        receipt("9" * 15),
        status(),
        caller.cancellation(signed),
        caller.voiding(1, 1),
    ):
        assert caller.code(payload) == 108
    assert caller.code(status("MG"), "MG/homologation/") == 107


def test_a_failure_lasts_for_its_calls_or_until_cleared_and_spares_other_keys(sefaz, caller):
    signed, other = caller.invoice(), caller.invoice()
    order(sefaz, service="authorization", mode="cstat", cstat=108, calls=2)
    order(sefaz, service="query", mode="down", key=key_of(signed))

    assert [caller.code(lot(signed)) for _ in range(3)] == [108, 108, 100]
    assert caller.code(query(other)) == 217
    assert [caller.post(query(signed)).status_code for _ in range(2)] == [503, 503]
    sefaz.control.delete("/failures")
    assert caller.code(query(signed)) == 100


@pytest.mark.parametrize(
    "body",
    [b"{", b'{"mode": "cstat"}', b'{"mode": "down", "service": "x"}', b'{"mode": "down", "authority": "RJ"}'],
)
def test_a_bad_order_is_refused(sefaz, body):
    assert sefaz.control.post("/failures", content=body).status_code == 422
    assert sefaz.control.get("/failures").json() == []


def test_a_ledger_from_before_lots_and_events_keeps_its_authorizations(tmp_path):
    key = invoices.access_key(1)
    with closing(sqlite3.connect(tmp_path / "ledger")) as old, old:
        old.execute("CREATE TABLE authorizations (environment, key, protocol, digest, at, natural_key)")
        old.execute(
            "INSERT INTO authorizations VALUES ('production', ?, '7', '', '', ?)", (key, key[:2] + key[6:34])
        )

    for _ in range(2):
        with closing(Ledger(tmp_path / "ledger")) as ledger:
            assert ledger.authorization("production", key, at_svc=False).protocol == "7"
