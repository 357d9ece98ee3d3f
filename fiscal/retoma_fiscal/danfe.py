"""The DANFE: an authorized invoice as the PDF that travels with the goods."""

from datetime import datetime

from lxml import etree

from retoma_fiscal import markup


def render(nfe_proc: bytes, cancellation: bytes | None = None) -> bytes:
    """`cancellation` is a procEventoNFe. If it cancels this invoice, every page says so."""
    try:
        # Here, since its library is optional and slow to load.
        from retoma_fiscal.danfe_pages import draw
    except ModuleNotFoundError:
        raise ImportError(
            "The DANFE needs an optional library. Install it for reception: pip install 'retoma[danfe]'"
        ) from None
    invoice = markup.parse(nfe_proc)
    _note_contingency(invoice)
    is_cancelled = cancellation is not None and _cancels(markup.parse(cancellation), invoice)
    return draw(
        markup.serialize(invoice), is_cancelled, _decimals(invoice, "vUnCom"), _decimals(invoice, "qCom")
    )


def _note_contingency(invoice: markup.Element) -> None:
    """Puts when and why among the additional information, since the library prints neither."""
    info = markup.find(invoice, "NFe/infNFe")
    if info is None or not (since := markup.text(info, "ide/dhCont")):
        return
    field = info
    for name in "infAdic", "infCpl":
        found = markup.find(field, name)
        field = etree.SubElement(field, f"{{{markup.NFE}}}{name}") if found is None else found
    note = f"Em contingência desde {datetime.fromisoformat(since):%d/%m/%Y %H:%M:%S}"
    field.text = f"{note}: {markup.text(info, 'ide/xJust').rstrip('.')}. {field.text or ''}"


def _cancels(record: markup.Element, invoice: markup.Element) -> bool:
    # A test invoice can share its key with a real one.
    return all(
        markup.text(record, f"evento/infEvento/{name}") == markup.text(invoice, f"protNFe/infProt/{name}")
        for name in ("chNFe", "tpAmb")
    )


def _decimals(invoice: markup.Element, name: str) -> int:
    """Enough to print each value whole: a unit price may have ten, and the library would round it to four."""
    fractions = ((field.text or "").partition(".")[2].rstrip("0") for field in invoice.iter(f"{{*}}{name}"))
    return max(2, *map(len, fractions))
