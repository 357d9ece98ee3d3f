"""The fiscal process types in a sandbox, against the simulated SEFAZ. Waits pass at once."""

import re
from functools import cache

from retoma.testing import Sandbox
from retoma_fiscal import issuing, lots, registering, voiding
from retoma_fiscal.sefaz import Sefaz
from retoma_simulators.sefaz import invoices
from tests.fiscal.support import numbers, verified

REASON = "Pedido desfeito pelo cliente"


class Invoice:
    def __init__(self, number=None, *, items=1, environment="homologation", **in_key):
        self.number = number or next(numbers)
        self.key = invoices.access_key(self.number, **in_key)
        self.xml = invoices.invoice(self.number, items=items, environment=environment, **in_key)

    def faulty(self):
        """The same, with a recipient's name that SEFAZ rejects."""
        return self.xml.replace(invoices.HOMOLOGATION_NAME.encode(), b"Cliente")


def lot_of(*documents):
    inner = b"".join(re.sub(rb"<\?xml.*?>", b"", getattr(each, "xml", each)) for each in documents)
    head = b'<enviNFe xmlns="http://www.portalfiscal.inf.br/nfe" versao="4.00">'
    return head + b"<idLote>1</idLote><indSinc>0</indSinc>" + inner + b"</enviNFe>"


@cache
def _usual(simulator):
    """Opening a certificate takes longer than most tests."""
    return Sefaz(simulator.settings())


class Desk(Sandbox):
    def __init__(self, simulator):
        super().__init__()
        self.simulator = simulator
        self._define(_usual(simulator))

    def configure(self, **settings):
        """As a restart with other settings: memory is lost, and what is stored stays."""
        self._define(Sefaz(self.simulator.settings(**settings)))

    def _define(self, sefaz):
        self.sefaz = sefaz
        self.nfe, self.lot, self.void = issuing.define(sefaz), lots.define(sefaz), voiding.define(sefaz)
        self.cancel, self.correct = (
            registering.define_cancellation(sefaz),
            registering.define_correction(sefaz),
        )
        types = {each.name: each for each in (self.nfe, self.lot, self.void, self.cancel, self.correct)}
        for run in self._runs:
            run.process = types[run.process.name]

    def start(self, document, process=None):
        """Runs it until it first waits."""
        run = self.submit(process or self.nfe, getattr(document, "xml", document))
        self.skip()
        return run

    def finish(self, document, process=None):
        run = self.submit(process or self.nfe, getattr(document, "xml", document))
        self.run()
        return run

    def assert_authorized_once(self, result):
        key = result["access_key"]
        (granted,) = self.simulator.ledger(key)["authorizations"]
        assert verified(self.published(self.nfe, key))["nProt"] == result["protocol"] == granted["protocol"]


def waits_for(run):
    """The reason that a waiting process gave."""
    assert run.state == "waiting", run
    return str(run.exception)
