"""brazilfiscalreport's DANFE layouts, with two faults mended."""

# mypy: disable-error-code="misc"

import re
from typing import Any

from brazilfiscalreport.danfe import DanfeConfig, DanfeLayout, DecimalConfig
from brazilfiscalreport.danfe.danfe import DanfeMoc70, DanfeNt2026010, resolve_layout

# Stands for the number of pages, in place of "{nb}", which a user's text can hold. It cannot hold this.
_PAGES = "\x7f" * 4
# The fonts have the letters of Windows-1252. The schema also allows these, which print nothing.
_CONTROL = re.compile("[\x7f-\x9f]")


def draw(xml: str, is_cancelled: bool, price_decimals: int, quantity_decimals: int) -> bytes:
    # Only the few fields that the schema leaves free can hold other letters.
    xml = _CONTROL.sub(" ", xml).encode("cp1252", "replace").decode("cp1252")
    config = DanfeConfig(
        watermark_cancelled=is_cancelled, decimal_config=DecimalConfig(price_decimals, quantity_decimals)
    )
    layout = _Until2026 if resolve_layout(xml) == DanfeLayout.MOC_7_0 else _Current
    return bytes(layout(xml, config).output())


class _Mended:
    def alias_nb_pages(self) -> None:
        super().alias_nb_pages(_PAGES)

    def cell(self, w: Any = None, h: Any = None, text: str = "", *rest: Any, **options: Any) -> Any:
        if text.startswith("FOLHA "):
            text = re.sub(r"^(FOLHA [0-9]+/)\{nb\}$", rf"\1{_PAGES}", text)
        return super().cell(w, h, text, *rest, **options)

    def _calculate_product_splits(self, products: list[Any], height_product_table: float) -> Any:
        """For each page the library measures all the items that remain: half a minute for 990 of them."""
        tried = 32
        while True:
            fitting, left = super()._calculate_product_splits(products[:tried], height_product_table)
            if left or tried >= len(products):
                return fitting, products[len(fitting) :]
            tried *= 2


class _Until2026(_Mended, DanfeMoc70):
    pass


class _Current(_Mended, DanfeNt2026010):
    pass
