"""A simulated SEFAZ: the NF-e web services, over SOAP 1.2 and mutual TLS."""

from pathlib import Path

from retoma_simulators.sefaz import pki

HOST = "127.0.0.1"
_ISSUERS = f"""# Any issuer gets a test certificate, made on first use. Only the simulators trust it.
[issuers."*"]
certificate = "{{issuer}}.pfx"
password = "{pki.PASSWORD}"
production = true
svc = true
"""


def prepare(data: Path, port: int) -> dict[str, str]:
    """Creates the test certificates if missing. Returns settings that lead `nfe` to the simulator alone."""
    folder = pki.ensure(data)
    if not (issuers := folder / "issuers.toml").exists():
        issuers.write_text(_ISSUERS)
    return {
        "RETOMA_FISCAL_SEFAZ_URL": f"https://{HOST}:{port}/{{authority}}/{{environment}}",
        "RETOMA_FISCAL_CA_BUNDLE": str(folder / pki.CA_CERTIFICATE),
        "RETOMA_FISCAL_ISSUERS": str(issuers),
        "RETOMA_FISCAL_CERTIFICATE_LOADER": f"{pki.__name__}:issuer_certificate",
    }
