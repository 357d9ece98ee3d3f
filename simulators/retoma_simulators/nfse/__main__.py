"""Runs the simulator until SIGTERM or Ctrl-C."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from aiohttp import web

from retoma_simulators.nfse import api
from retoma_simulators.nfse.ledger import Ledger
from retoma_simulators.nfse.office import Office
from retoma_simulators.sefaz import hosting
from retoma_simulators.sefaz.failures import Orders
from retoma_simulators.sefaz.signatures import Verifier


@contextmanager
def applications(data: Path, verifier: Verifier) -> Iterator[tuple[web.Application, web.Application]]:
    with closing(Ledger(data / "nfse.sqlite")) as ledger:
        orders = Orders(api.Failure)
        yield api.services(Office(ledger, verifier, data), ledger, orders), api.control(ledger, orders)


if __name__ == "__main__":
    hosting.run("retoma_simulators.nfse", "NFS-e", applications)
