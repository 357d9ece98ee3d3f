"""What reception takes as an NF-e, and how it refuses the rest."""

import codecs
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retoma import InvalidInput
from retoma_fiscal import access_key, invoice
from retoma_fiscal.settings import Settings
from retoma_simulators.sefaz import invoices
from tests.fiscal.support import edited, sample
from tests.harness import clean_environment

NFE = "http://www.portalfiscal.inf.br/nfe"
XSI = "http://www.w3.org/2001/XMLSchema-instance"
CLEAN = invoices.invoice(7)
TEXT = CLEAN.decode()
BODY = TEXT.partition("\n")[2]
SIGNATURE = '<Signature xmlns="http://www.w3.org/2000/09/xmldsig#"><SignedInfo/></Signature>'


def read(document, **options):
    return invoice.read(document, Settings(**options))


def refusal(document, **options):
    with pytest.raises(InvalidInput) as refused:
        read(document, **options)
    return str(refused.value)


def line_of(text):
    return TEXT[: TEXT.index(text)].count("\n") + 1


def test_an_invoice_is_read_into_the_form_that_sefaz_takes():
    found = read(CLEAN)

    assert (found.key, found.environment) == (invoices.access_key(7), "homologation")
    assert found.issuer == invoices.ISSUER
    assert found.xml == re.sub(r">\s+<", "><", BODY).strip()


FORMS = {
    "compact": re.sub(r">\s+<", "><", TEXT).encode(),
    "no declaration": BODY.encode(),
    "BOM": codecs.BOM_UTF8 + CLEAN,
    "CRLF and tabs": TEXT.replace("\n", "\r\n").replace("  ", "\t").encode(),
    "Latin-1": TEXT.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    "Latin-1 in references": TEXT.replace("UTF-8", "ISO-8859-1").encode("ascii", "xmlcharrefreplace"),
    "UTF-16": TEXT.replace("UTF-8", "UTF-16").encode("utf-16"),
    "comments": TEXT.replace("<ide>", "<!-- a --><?b c?><ide>").replace("Venda", "Ven<!-- d -->da").encode(),
    "CDATA": edited(CLEAN, "Café torrado &amp; moído", "<![CDATA[Café torrado & moído]]>"),
    "signed": edited(CLEAN, "</NFe>", f"{SIGNATURE}</NFe>"),
    "prefixes": re.sub(r"<(/?)(?=\w)", r"<\1n:", BODY).replace("xmlns=", "xmlns:n=").encode(),
    "unused namespaces": edited(CLEAN, "<infNFe ", f'<infNFe xmlns:x="urn:x" xmlns="{NFE}" '),
    "a schema's location": edited(CLEAN, "<infNFe ", f'<infNFe xmlns:s="{XSI}" s:schemaLocation="a b" '),
    "spaces around the Id": edited(CLEAN, invoices.access_key(7), f"{invoices.access_key(7)} "),
    "Windows-1252": TEXT.replace("UTF-8", "windows-1252").encode("cp1252"),
    "in enviNFe": f'<enviNFe xmlns="{NFE}" versao="4.00"><idLote>1</idLote>{BODY}</enviNFe>'.encode(),
    "in nfeProc": f'<nfeProc xmlns="{NFE}" versao="4.00">{BODY}<protNFe/></nfeProc>'.encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_however_an_erp_writes_it_the_invoice_is_the_same(form):
    assert read(FORMS[form]) == read(CLEAN)


def test_each_item_of_a_long_invoice_may_repeat_its_namespaces():
    document = invoices.invoice(7, items=960)
    declared = f'<det xmlns="{NFE}" xmlns:xsi="{XSI}" xmlns:xsd="urn:xsd" '.encode()

    assert read(document.replace(b"<det ", declared)) == read(document)


@pytest.mark.parametrize("issuer", ["12ABC34501DE35", "00000000191"])
def test_an_issuer_may_have_an_alphanumeric_cnpj_or_a_cpf(issuer):
    assert read(invoices.invoice(7, issuer=issuer)).issuer == issuer


@pytest.mark.parametrize(
    ("old", "new", "element"),
    [
        ("<NCM>09012100</NCM>", "<NCM>9</NCM>", "NCM"),
        ("<natOp>Venda</natOp>", "", "mod"),
        ("<CRT>1</CRT>", "<CRT>1</CRT><extra/>", "extra"),
        ("<natOp>Venda", "<natOp>Venda ", "natOp"),
        ("<vPag>25.00", "<vPag>25,00", "vPag"),
        ('versao="4.00"', 'versao="3.10"', "infNFe"),
    ],
)
def test_a_break_of_the_schema_names_the_element_and_its_line(old, new, element):
    line = line_of(f"<{element}" if element != "extra" else old)

    assert f"Line {line}: Element '{element}'" in refusal(edited(CLEAN, old, new))


@pytest.mark.parametrize(
    ("old", "new", "element"),
    [
        ("<cUF>35", "<cUF>31", "ide/cUF"),
        ("<dhEmi>2027-01", "<dhEmi>2027-02", "ide/dhEmi"),
        (f"<CNPJ>{invoices.ISSUER}", "<CNPJ>99999999000191", "emit/CNPJ"),
        ("<serie>1", "<serie>2", "ide/serie"),
        ("<nNF>7", "<nNF>70", "ide/nNF"),
        ("<tpEmis>1", "<tpEmis>6", "ide/tpEmis"),
        ("<cNF>48", "<cNF>84", "ide/cNF"),
    ],
)
def test_an_id_that_disagrees_with_a_field_names_that_field(old, new, element):
    message = refusal(edited(CLEAN, old, new))

    assert re.findall(r"Line (\d+): Element '(\S+)'", message) == [(str(line_of(old)), element)]


def test_a_wrong_check_digit_is_refused_with_the_right_one():
    key = invoices.access_key(7)
    wrong = str(9 - int(key[-1]))
    document = edited(edited(CLEAN, key, key[:-1] + wrong), f"<cDV>{key[-1]}", f"<cDV>{wrong}")

    assert f"'ide/cDV' is {wrong}. The check digit of this access key is {key[-1]}." in refusal(document)


@pytest.mark.parametrize("name", ["nfe_food_b2b.xml", "nfe_food_large.xml", "nfe_svcan_unsigned.xml"])
def test_check_digits_agree_with_those_of_real_invoices(name):
    key = re.search(rb'Id="NFe(\d{44})', sample(name))[1].decode()

    assert access_key.check_digit(key) == key[-1]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.integers(1, 999_999_999), st.text("0123456789ABCXYZ", min_size=12, max_size=12))
def test_check_digits_agree_with_the_simulators_arithmetic(number, root):
    key = invoices.access_key(number, issuer=f"{root}00")

    assert access_key.check_digit(key) == key[-1]


def test_an_invoice_for_production_is_refused_until_production_is_turned_on():
    document = invoices.invoice(7, environment="production")

    assert re.search("ide/tpAmb.*RETOMA_FISCAL_PRODUCTION", refusal(document))
    assert read(document, production=True).environment == "production"


def test_an_entity_is_never_read(tmp_path):
    (tmp_path / "private").write_text("<unclosed")
    doctype = f'<!DOCTYPE NFe [<!ENTITY e SYSTEM "{(tmp_path / "private").as_uri()}">]>'

    assert "DOCTYPE" in refusal((doctype + BODY.replace("Venda", "&e;")).encode())


BOMB = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(12))
REFUSED = {
    "empty": (b"", "not well-formed"),
    "JSON": (b'{"nfe": 1}', "not well-formed"),
    "cut short": (CLEAN[:900], "not well-formed.*line"),
    "NUL": (edited(CLEAN, "Venda", "Ven\0da"), "not well-formed.*line"),
    "lone surrogate": (edited(CLEAN, "Venda", "&#xD800;"), "not well-formed.*line"),
    "Latin-1 that says UTF-8": (TEXT.encode("latin-1"), "encoding.*line"),
    "UTF-8 that says Latin-1": (edited(CLEAN, "UTF-8", "ISO-8859-1"), "declares ISO-8859-1.*are UTF-8"),
    "Windows-1252 that says Latin-1": (
        TEXT.replace("UTF-8", "ISO-8859-1").replace("Venda", "Venda \N{EN DASH} loja").encode("cp1252"),
        "declares ISO-8859-1.*are windows-1252",
    ),
    "unknown encoding": (edited(CLEAN, "UTF-8", "EBCDIC-X"), "encoding"),
    "DTD": (f"<!DOCTYPE NFe>{BODY}".encode(), "DOCTYPE"),
    "entity bomb": (f'<!DOCTYPE a [<!ENTITY e0 "x">{BOMB}]><a>&e12;</a>'.encode(), "entit"),
    "deep nesting": (b"<a>" * 5000 + b"</a>" * 5000, "depth"),
    "namespaces": (b"<NFe %s/>" % b" ".join(b'xmlns:n%d="u"' % n for n in range(3001)), "over 3000 xmlns"),
    "one namespace many times": (b"<NFe>%s</NFe>" % (b'<a xmlns:n="u"/>' * 3001), "over 3000 xmlns"),
    "another document": (b"<CTe/>", "'CTe' is not NFe"),
    "broken prefix": (b"<a:NFe/>", "not well-formed"),
    "no namespace": (edited(CLEAN, f' xmlns="{NFE}"', ""), "needs xmlns"),
    "no content": (f'<NFe xmlns="{NFE}"/>'.encode(), "no infNFe"),
    "a lot": (f'<enviNFe xmlns="{NFE}">{BODY}{BODY}</enviNFe>'.encode(), "2 invoices"),
    "NFC-e": (edited(CLEAN, "<mod>55", "<mod>65"), "ide/mod.*model 55"),
    "too large": (edited(CLEAN, "Venda", "x" * 490_000), "limit is 490000"),
    "long value": (edited(CLEAN, "Venda", "x" * 400_000), "natOp"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_is_no_invoice_is_refused_with_a_short_reason(kind):
    document, reason = REFUSED[kind]

    assert re.search(reason, message := refusal(document))
    assert len(message) < 1000


def test_threads_do_not_see_each_others_faults():
    documents = [edited(CLEAN, "<NCM>09012100", f"<NCM>bad{number}.") for number in range(300)]

    with ThreadPoolExecutor(8) as pool:
        messages = list(pool.map(refusal, documents))

    assert [set(re.findall(r"bad(\d+)", message)) for message in messages] == [{str(n)} for n in range(300)]


def test_importing_the_process_type_loads_no_heavy_library():
    program = (
        "import sys, retoma_fiscal; print({'signxml', 'aiohttp', 'cryptography', 'nfelib'} & {*sys.modules})"
    )

    assert subprocess.check_output([sys.executable, "-c", program], env=clean_environment()) == b"set()\n"
