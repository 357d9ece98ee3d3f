"""Runs the simulator until SIGTERM or Ctrl-C."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from aiohttp import web

from retoma_simulators.sefaz import control, hosting, soap
from retoma_simulators.sefaz.failures import Orders
from retoma_simulators.sefaz.ledger import Ledger
from retoma_simulators.sefaz.office import Office
from retoma_simulators.sefaz.signatures import Verifier


@contextmanager
def applications(data: Path, verifier: Verifier) -> Iterator[tuple[web.Application, web.Application]]:
    with closing(Ledger(data / "ledger.sqlite")) as ledger:
        office, orders = Office(ledger, verifier), Orders(control.Failure)
        yield soap.application(office, orders), control.application(office, orders)


if __name__ == "__main__":
    hosting.run("retoma_simulators.sefaz", "SEFAZ", applications)
