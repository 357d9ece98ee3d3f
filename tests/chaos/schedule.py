"""Which fault strikes what, and when. The seed decides it all."""

import random
from itertools import product
from typing import NamedTuple

from tests.chaos.ledgers import SERVERS, SERVICES

COPIES = (1, 2)
# The least and most seconds that a target stays down. The freezes lie on either side of the group's time-out.
STRIKES = [("kill", 0, 4), ("restart", 0, 1), ("freeze", 0.5, 3), ("freeze", 7, 10)]
# Each round deals every strike to every target, and more often to those that own partitions.
TARGETS = [*SERVICES, *SERVERS, "pendency", "processor", "processor", "processor"]
DECK = [*product(TARGETS, STRIKES), ("rebuild", ("rebuild", 0, 0))]
# Roughly how long a target takes to stop and start. No other fault is planned for it meanwhile.
RECOVERY = {"kafka": 12, "rebuild": 30}
# Faults come in volleys, so many within so many seconds. Spread evenly, they would keep the system down
# nearly all the time, and strike workers that hold nothing.
VOLLEY, VOLLEY_SECONDS = 5, 4
WARM_UP = 3


class Strike(NamedTuple):
    at: float
    action: str
    target: str
    # How long the target stays down, or None for the rest of the run.
    seconds: float | None = 0
    copy: int = 1


def schedule(seed, count, seconds):
    """Spreads `count` strikes over about that many seconds. Those on different targets may overlap."""
    chance, deck, strikes, busy_until = random.Random(f"faults {seed}"), [], [], {}

    def places(target):
        return [(target, copy) for copy in (chance.sample(COPIES, 2) if target in SERVICES else COPIES[:1])]

    for number in range(count):
        due = WARM_UP + (number - number % VOLLEY) * seconds / count + chance.uniform(0, VOLLEY_SECONDS)
        deck = deck or chance.sample(DECK, len(DECK))
        choices = [(card, place) for card in deck for place in places(card[0])]
        card, place = min(choices, key=lambda choice: max(due, busy_until.get(choice[1], 0)))
        deck.remove(card)
        target, (action, least, most) = card
        strike = Strike(
            max(due, busy_until.get(place, 0)), action, target, chance.uniform(least, most), place[1]
        )
        busy_until[place] = (
            strike.at + strike.seconds + (3 if action == "freeze" else RECOVERY.get(target, 4))
        )
        strikes.append(strike)
    return sorted(strikes)
