"""A simulated SEFAZ: NF-e authorization and key query, over SOAP 1.2 and mutual TLS."""

from pathlib import Path

from retoma_simulators.sefaz import pki

HOST = "127.0.0.1"


def prepare(data: Path, port: int) -> dict[str, str]:
    """Creates the test certificates if missing. Returns settings that lead `nfe` to the simulator alone."""
    folder = pki.ensure(data)
    return {
        "RETOMA_FISCAL_SEFAZ_URL": f"https://{HOST}:{port}",
        "RETOMA_FISCAL_CA_BUNDLE": str(folder / pki.CA_CERTIFICATE),
        "RETOMA_FISCAL_CERTIFICATE": str(folder / "{issuer}.pfx"),
        "RETOMA_FISCAL_CERTIFICATE_PASSWORD": pki.PASSWORD,
        "RETOMA_FISCAL_CERTIFICATE_LOADER": f"{pki.__name__}:issuer_certificate",
        "RETOMA_FISCAL_PRODUCTION": "true",
    }
