"""Rewrites an invoice for SVC, which gives it another access key."""

from dataclasses import replace
from datetime import datetime

from lxml import etree

from retoma_fiscal import access_key, markup, messages
from retoma_fiscal.endpoints import SVC
from retoma_fiscal.invoice import Invoice

JUSTIFICATION = "Autorizador de origem indisponivel"
_TP_EMIS = {authority: code for code, authority in SVC.items()}


def is_normal(key: str) -> bool:
    """An invoice that was written for some other contingency must go home as it is."""
    return access_key.split(key)["ide/tpEmis"] == "1"


def moved(invoice: Invoice, authority: str, now: datetime) -> Invoice:
    parts = access_key.split(invoice.key) | {"ide/tpEmis": _TP_EMIS[authority]}
    parts["ide/cDV"] = access_key.check_digit("".join(parts.values()))
    key = "".join(parts.values())
    nfe = markup.parse(invoice.xml.encode())
    info = nfe[0]
    info.set("Id", f"NFe{key}")
    etree.strip_elements(info[0], "{*}dhCont", "{*}xJust")
    found = {markup.local_name(element): element for element in info[0]}
    found["tpEmis"].text, found["cDV"].text = parts["ide/tpEmis"], parts["ide/cDV"]
    last = found["verProc"]
    for tag, text in ("dhCont", messages.moment(now)), ("xJust", JUSTIFICATION):
        added = etree.SubElement(info[0], f"{{{markup.NFE}}}{tag}")
        added.text = text
        last.addnext(added)
        last = added
    return replace(invoice, key=key, xml=markup.serialize(nfe))
