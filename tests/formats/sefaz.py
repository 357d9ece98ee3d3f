"""Today's SEFAZ simulator, knowing what a recording's own did: its authority, and what it authorized."""

import json
import os
from contextlib import closing
from pathlib import Path

from cryptography import x509

from retoma_simulators.sefaz import hosting
from retoma_simulators.sefaz.__main__ import applications
from retoma_simulators.sefaz.ledger import Authorization, Ledger
from retoma_simulators.sefaz.signatures import BadSignature, Verifier


class EitherVerifier:
    def __init__(self, today, recorded):
        self._today, self._recorded = today, recorded

    def verify(self, document, author):
        try:
            self._today.verify(document, author)
        except BadSignature:
            self._recorded.verify(document, author)


def remembering(data, verifier):
    recorded = json.loads(Path(os.environ["RECORDED_SEFAZ"]).read_text())
    with closing(Ledger(data / "ledger.sqlite")) as ledger:
        for granted in recorded["granted"]:
            ledger.authorize(Authorization(*granted, ready=0))
        ledger.commit()
    authority = x509.load_pem_x509_certificate(recorded["authority"].encode())
    return applications(data, EitherVerifier(verifier, Verifier(authority)))


if __name__ == "__main__":
    hosting.run("tests.formats.sefaz", "SEFAZ", remembering)
