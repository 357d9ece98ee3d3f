"""A simulated Sefin, the national NFS-e service: JSON over mutual TLS."""

from pathlib import Path

from retoma_simulators import sefaz


def prepare(data: Path, port: int) -> dict[str, str]:
    """Creates the test certificates if missing. Returns settings that lead every fiscal call here.

    To run both simulators, give them one folder, and apply the SEFAZ simulator's settings after these.
    """
    base = f"https://{sefaz.HOST}:{port}"
    return sefaz.prepare(data, port) | {
        "RETOMA_FISCAL_NFSE_PRODUCTION_URL": f"{base}/production",
        "RETOMA_FISCAL_NFSE_HOMOLOGATION_URL": f"{base}/homologation",
    }
