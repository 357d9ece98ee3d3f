"""Brazilian fiscal documents as process types. Name this package in `RETOMA_APP`."""

from retoma_fiscal import danfe, issuing, schema, settings
from retoma_fiscal.nfse.issuing import define as _define_nfse
from retoma_fiscal.nfse.settings import NfseSettings

_settings = settings.load()
schema.check_folder(_settings.schemas)

nfe = issuing.define(_settings)
nfe.rendition("danfe", media_type="application/pdf", alongside=["nfe-cancel"])(danfe.render)
# From here on the name is the process type. The package's modules are still imported by their full names.
nfse = _define_nfse(_settings, NfseSettings())

__all__ = ["nfe", "nfse"]
