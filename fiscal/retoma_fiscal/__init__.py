"""Brazilian fiscal documents as process types. Name this package in `RETOMA_APP`."""

from retoma_fiscal import issuing, settings

nfe = issuing.define(settings.load())

__all__ = ["nfe"]
