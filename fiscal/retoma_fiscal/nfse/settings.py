"""What the NFS-e needs beyond the settings that all fiscal documents share."""

from typing import Literal

from pydantic_settings import BaseSettings, SettingsConfigDict

from retoma_fiscal.settings import PREFIX, Environment, HttpsUrl, Settings

_SEFIN = {
    "production": "https://sefin.nfse.gov.br/SefinNacional",
    "homologation": "https://sefin.producaorestrita.nfse.gov.br/SefinNacional",
}


class NfseSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    nfse_production_url: HttpsUrl | None = None
    nfse_homologation_url: HttpsUrl | None = None
    # The schema fixes no algorithm, and clients in use differ.
    nfse_signature: Literal["rsa-sha256", "rsa-sha1"] = "rsa-sha256"

    def url(self, environment: Environment, shared: Settings) -> str | None:
        """None where NF-e is led away from SEFAZ, as to a simulator: then no real address is assumed."""
        given = self.nfse_production_url if environment == "production" else self.nfse_homologation_url
        if given:
            return given.rstrip("/")
        return None if shared.sefaz_url else _SEFIN[environment]
