"""Opens each issuer's certificate as the processor would, and says what it finds. Calls nobody."""

import argparse
import sys

from retoma_fiscal import settings
from retoma_fiscal.certificates import BadCertificate, Keyring
from retoma_fiscal.issuers import ANY


def main() -> int:
    parser = argparse.ArgumentParser("python -m retoma_fiscal", description=__doc__)
    parser.add_argument("issuers", nargs="*", metavar="CNPJ", help="by default, all in the issuers file")
    loaded = settings.load()
    listed = loaded.listed.current() if loaded.listed else {}
    if not (names := parser.parse_args().issuers or [name for name in listed if name != ANY]):
        parser.error(f"name an issuer, or list some in the file that {settings.PREFIX}ISSUERS names")
    keyring, faults = Keyring(loaded), 0
    for name in names:
        try:
            credential = keyring.inspect(name)
        except BadCertificate as error:
            fault: str | None = str(error)
        else:
            fault = keyring.warning(credential)
        faults += fault is not None
        production = "off" if loaded.why_off("production", name) else "on"
        finding = (
            fault or f"The certificate is good until {credential.certificate.not_valid_after_utc:%Y-%m-%d}."
        )
        print(f"{name}: {finding} Production is {production}.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
