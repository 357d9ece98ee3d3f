"""The DANFE: an authorized invoice as the PDF that travels with the goods."""

import re

from retoma_fiscal import markup

# The library's fonts have the letters of Windows-1252. The schema allows these besides, which print nothing.
_CONTROL = re.compile("[\x7f-\x9f]")


def render(nfe_proc: bytes, cancellation: bytes | None = None) -> bytes:
    """`cancellation` is a procEventoNFe. If it cancels this invoice, every page says so."""
    try:
        # Here, since it is optional and takes a second to load.
        from brazilfiscalreport.danfe import Danfe, DanfeConfig, DecimalConfig
    except ImportError:
        raise ImportError(
            "The DANFE needs an optional library. Install it for reception: pip install 'retoma[danfe]'"
        ) from None
    invoice = markup.parse(nfe_proc)
    config = DanfeConfig(
        watermark_cancelled=cancellation is not None and _cancels(markup.parse(cancellation), invoice),
        decimal_config=DecimalConfig(
            price_precision=_decimals(invoice, "vUnCom"), quantity_precision=_decimals(invoice, "qCom")
        ),
    )
    xml = _CONTROL.sub(" ", markup.serialize(invoice))
    # The PDF library would put the number of pages for "{nb}". A soft hyphen hides it.
    xml = xml.replace("{nb}", "{n\N{SOFT HYPHEN}b}")
    # Only the few fields that the schema leaves free can hold other letters.
    return bytes(Danfe(xml.encode("cp1252", "replace").decode("cp1252"), config).output())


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
