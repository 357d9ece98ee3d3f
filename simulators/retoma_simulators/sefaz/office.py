"""What all the services work with."""

from dataclasses import dataclass, field

from retoma_simulators.sefaz.ledger import Ledger
from retoma_simulators.sefaz.rules import Misuse, Rules
from retoma_simulators.sefaz.signatures import Verifier
from retoma_simulators.sefaz.states import STATES


@dataclass
class Office:
    ledger: Ledger
    verifier: Verifier
    rules: Rules = field(default_factory=Rules)
    misuse: Misuse = field(default_factory=Misuse)
    # By state, what its SVC says of itself: 107 open, 113 about to close, 114 closed.
    svc: dict[str, int] = field(default_factory=lambda: dict.fromkeys(STATES, 114))
