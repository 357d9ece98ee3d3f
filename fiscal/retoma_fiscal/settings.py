"""Settings, from `RETOMA_FISCAL_*` environment variables."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

PREFIX = "RETOMA_FISCAL_"

Environment = Literal["production", "homologation"]
Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600)]
HttpsUrl = Annotated[str, Field(pattern=r"^https://[^\s/@]+(/\S*)?$")]
EndpointName = Annotated[
    str,
    Field(
        pattern=r"^(AM|BA|GO|MG|MS|MT|PE|PR|RS|SP|SVAN|SVRS|SVC-AN|SVC-RS)"
        r"/(production|homologation)/(NFeAutorizacao4|NFeConsultaProtocolo4)$"
    ),
]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    production: bool = False
    # A PKCS#12 file. "{issuer}" in the path stands for the issuer's CNPJ or CPF.
    certificate: str | None = None
    certificate_password: SecretStr = SecretStr("")
    # "module:function", which turns that path into the file's bytes.
    certificate_loader: str = "pathlib:Path.read_bytes"
    ca_bundle: Path | None = None
    endpoints: dict[EndpointName, HttpsUrl] = {}
    # Takes every call, whatever the table and `endpoints` say.
    sefaz_url: HttpsUrl | None = None

    timeout: Seconds = 30
    # Doubling from 15 s to 15 min makes at most 9 queries in any hour. SEFAZ blocks past 10 for one key.
    query_wait: Seconds = 15
    max_query_wait: Seconds = 900
    halt_wait: Seconds = 180
    block_wait: Seconds = 3600

    def why_off(self, environment: Environment) -> str | None:
        if environment == "production" and not self.production:
            return f"The invoice is for production, which is off. Set {PREFIX}PRODUCTION=true to turn it on."
        return None


def load() -> Settings:
    """Reads the environment. The error names each variable at fault, and never shows a value."""
    try:
        return Settings()
    except ValidationError as error:
        faults = (f"{PREFIX}{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
        raise ValueError("; ".join(faults)) from None
