"""The DANFE, and the child processes in which reception makes it."""

import asyncio
import re
import zlib

import psutil
import pytest

from retoma_fiscal import danfe
from retoma_reception import children, places, renderer
from retoma_simulators.sefaz import invoices
from tests.fiscal.desk import REASON, Invoice
from tests.fiscal.support import edited, sample
from tests.harness import ROOT
from tests.harness.waiting import until

NFE = "http://www.portalfiscal.inf.br/nfe"
KEY, PROTOCOL = invoices.access_key(7), "135270000000042"


def authorized(**options):
    nfe = invoices.invoice(7, **{"environment": "production"} | options).decode().partition("\n")[2]
    protocol = (
        f"<protNFe><infProt><tpAmb>{re.search('<tpAmb>(.)', nfe)[1]}</tpAmb><chNFe>{KEY}</chNFe>"
        f"<dhRecbto>2027-01-04T09:00:05-03:00</dhRecbto><nProt>{PROTOCOL}</nProt></infProt></protNFe>"
    )
    return f'<nfeProc xmlns="{NFE}" versao="4.00">{nfe}{protocol}</nfeProc>'.encode()


def cancellation(tp_amb=1):
    event = f"<evento><infEvento><tpAmb>{tp_amb}</tpAmb><chNFe>{KEY}</chNFe></infEvento></evento>"
    return f'<procEventoNFe xmlns="{NFE}">{event}</procEventoNFe>'.encode()


def pages(pdf):
    """The text on each page."""
    streams = (zlib.decompress(found) for found in re.findall(rb"stream\n(x\x9c.*?)\nendstream", pdf, re.S))
    shown = (re.findall(rb"\(((?:\\.|[^\\)])*)\) Tj", stream) for stream in streams)
    return [re.sub(rb"\\(.)", rb"\1", b" ".join(texts)).decode("cp1252") for texts in shown if texts]


def test_it_shows_the_key_the_protocol_and_the_goods():
    (page,) = pages(danfe.render(authorized(ibs_cbs=True)))

    assert KEY in page.replace(" ", "")
    assert [
        text for text in (PROTOCOL, "Torrefação de Teste", "Café torrado & moído") if text not in page
    ] == []
    assert not re.search("CANCELADA|SEM VALOR FISCAL", page)


def test_a_test_invoice_says_that_it_has_no_value():
    nfe_proc = edited(authorized(environment="homologation"), invoices.HOMOLOGATION_NAME, "Cliente")

    assert "SEM VALOR FISCAL" in pages(danfe.render(nfe_proc))[0]


def test_every_page_of_a_cancelled_invoice_says_so_unless_its_test_twin_was_the_one():
    cancelled = pages(danfe.render(authorized(items=30), cancellation()))

    assert len(cancelled) > 1
    assert all("CANCELADA" in page for page in cancelled)
    assert "CANCELADA" not in pages(danfe.render(authorized(), cancellation(tp_amb=2)))[0]


@pytest.mark.parametrize("month", ["2027-01", "2026-11"], ids=["current layout", "earlier layout"])
def test_a_long_invoice_has_each_item_once_and_counts_its_pages(month):
    nfe_proc = re.sub(
        rb"<cProd>(\d+)", rb"<cProd>P\1X", edited(authorized(items=100), "<dhEmi>2027-01", f"<dhEmi>{month}")
    )

    found = pages(danfe.render(nfe_proc))

    assert re.findall(r"P(\d+)X", " ".join(found)) == [str(number) for number in range(1, 101)]
    assert f"FOLHA{len(found)}/{len(found)}" in found[-1].replace(" ", "")


@pytest.mark.parametrize(
    "text", ["<b>a</b> **b** __c__", "a) Tj (b \\", "{nb} %s {0}", "&lt;i&gt; &amp;", "½ µ ÿ"]
)
def test_users_text_stays_text(text):
    nfe_proc = edited(authorized(), "Café torrado &amp; moído", f"<![CDATA[{text}]]>")

    assert text in pages(danfe.render(nfe_proc))[0]


def test_a_character_that_the_font_lacks_does_not_stop_it():
    assert "Caf ?" in pages(danfe.render(edited(authorized(), "Café", "Caf\x81\N{HOT BEVERAGE}")))[0]


@pytest.mark.parametrize("own", ["", "Pedido 17"])
def test_an_invoice_issued_in_contingency_says_since_when_and_why(own):
    entry = "</verProc><dhCont>2027-01-04T08:30:00-03:00</dhCont><xJust>SEFAZ fora do ar</xJust>"
    extra = own and f"<infAdic><infCpl>{own}</infCpl></infAdic>"

    (page,) = pages(
        danfe.render(edited(edited(authorized(), "</verProc>", entry), "</pag>", f"</pag>{extra}"))
    )

    assert f"Em contingência desde 04/01/2027 08:30:00: SEFAZ fora do ar. {own}".strip() in page


def test_the_files_that_issuing_and_cancelling_publish_give_the_mark(desk):
    key = desk.finish(Invoice(environment="production")).result["access_key"]
    request = {"access_key": key, "reason": REASON, "environment": "production"}
    assert desk.finish(request, desk.cancel).state == "completed"

    pdf = danfe.render(desk.published(desk.nfe, key), desk.published(desk.cancel, key))

    assert "CANCELADA" in pages(pdf)[0]


def test_a_unit_price_is_not_rounded():
    assert "0,000125" in pages(danfe.render(edited(authorized(), "<vUnCom>25.00", "<vUnCom>0.0001250000")))[0]


@pytest.mark.parametrize("name", ["nfe_medical.xml", "nfe_homolog_pr.xml", "nfe_food_multi_item.xml"])
def test_a_real_invoice_is_rendered(name):
    nfe_proc = sample(name)

    assert re.search(rb"<chNFe>(\d+)", nfe_proc)[1].decode() in pages(danfe.render(nfe_proc))[0].replace(
        " ", ""
    )


def publish(site, process_type, name, body):
    site.sql("insert into files values ($1, $2, 'application/xml', $3)", process_type, name, body)


def test_reception_serves_it_by_access_key_and_outlives_renditions_that_go_wrong(deploy):
    site = deploy(env={"RETOMA_APP": "retoma_fiscal,tests.apps.rendered"})
    reception = site.start("reception")
    assert site.http.get(f"/v1/nfe/{KEY}/danfe").status_code == 404
    publish(site, "nfe", KEY, authorized())
    publish(site, "rendered", "file", b"private words")

    for name in "raises", "dies":
        answer = site.http.get(f"/v1/rendered/file/{name}")
        assert (answer.status_code, "private" in answer.text) == (500, False)
    valid = site.http.get(f"/v1/nfe/{KEY}/danfe")
    publish(site, "nfe-cancel", KEY, cancellation())
    cancelled = site.http.get(f"/v1/nfe/{KEY}/danfe")

    assert valid.headers["Content-Type"] == "application/pdf"
    assert ["CANCELADA" in pages(answer.content)[0] for answer in (valid, cancelled)] == [False, True]
    child = psutil.Process(int(site.http.get("/v1/rendered/file/pid").text))
    child.parent().kill()
    until(lambda: not reception.running and not is_alive(child.pid))


def test_without_the_extra_the_answer_says_what_to_install(deploy, tmp_path):
    (tmp_path / "brazilfiscalreport.py").write_text("raise ModuleNotFoundError('not installed')")
    site = deploy("reception", env={"RETOMA_APP": "retoma_fiscal", "PYTHONPATH": tmp_path})
    publish(site, "nfe", KEY, authorized())

    answer = site.http.get(f"/v1/nfe/{KEY}/danfe")

    assert (answer.status_code, answer.headers["Content-Type"]) == (501, "application/problem+json")
    assert "retoma[danfe]" in answer.json()["detail"]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_child_is_reused_and_ends_when_idle_or_too_slow(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(places, "MAX_WAITING", 1)
    monkeypatch.setattr(children, "WORKERS", 1)

    async def scenario():
        maker = renderer.Renderer(["tests.apps.rendered"])

        def render(name):
            return maker.render("rendered", name, [b""])

        first = int(await render("pid"))
        with monkeypatch.context() as hurried:
            hurried.setattr(children, "TIMEOUT", 0.2)
            outcomes = await asyncio.gather(*map(render, ["spins", "spins", "pid"]), return_exceptions=True)
        assert list(map(type, outcomes)) == [renderer.Failed, renderer.Failed, places.Busy]
        second = int(await render("pid"))
        monkeypatch.setattr(children, "IDLE", 0)
        assert int(await render("pid")) == second != first
        await asyncio.to_thread(until, lambda: not psutil.pid_exists(first) and not psutil.pid_exists(second))

    asyncio.run(scenario())
