"""What the clients will ask for. The seed decides it all."""

import base64
import hashlib
import random
from typing import NamedTuple

from retoma_simulators.gateway.photos import photo as photo_of
from tests.chaos.ledgers import STEPS

GATEWAYS = [f"gateway-{number}" for number in range(4)]
DEVICES = {f"door-{number}": GATEWAYS[number % len(GATEWAYS)] for number in range(24)}


class Submission(NamedTuple):
    type: str
    document: dict
    ending: str | None
    cancel: bool


class Change(NamedTuple):
    """One request about a person, and what each device should hold of them afterwards."""

    method: str
    path: str
    body: dict | None
    person: str
    holdings: dict[str, str]
    deliveries: int


def submissions(seed, count):
    """In groups. One alone is a single submit, and the others are batches."""
    chance, groups, number = random.Random(f"processes {seed}"), [], 0
    while number < count:
        size = min(count - number, 1 if chance.random() < 0.9 else chance.randint(2, 60))
        # Threads are few, so a backlog of plain steps takes far longer to clear.
        process_type = "plain_order" if chance.random() < 0.1 else "order"
        groups.append([_submission(chance, process_type, n) for n in range(number, number + size)])
        number += size
    return groups


def _submission(chance, process_type, number):
    document, ending = {"number": number}, "completed"
    for step in STEPS:
        # The slow ones outlast a hand-over.
        (seconds,) = chance.choices([0, chance.uniform(0, 0.2), chance.uniform(2, 8)], weights=[80, 18, 2])
        document[step] = {"seconds": round(seconds, 3)}
        if (luck := chance.random()) < 0.03:
            document[step] = {"outcome": "fail", "times": chance.randint(1, 2)}
        elif luck < 0.05:
            document[step] = {"outcome": "wait", "times": chance.randint(1, 2), "after": 0.5}
    if (luck := chance.random()) < 0.005:
        document[chance.choice(STEPS)], ending = {"outcome": "reject"}, "rejected"
    elif luck < 0.008:
        # Only its cancel can end this one, so a cancel that is lost shows.
        document["invoice"], ending = {"outcome": "wait", "after": 86_400}, None
    return Submission(process_type, document, ending, cancel=ending is None or chance.random() < 0.003)


def changes(seed, deliveries):
    """A delivery is one enrolment or removal on one device."""
    chance, people, planned = random.Random(f"people {seed}"), {}, []
    while deliveries > 0:
        if not people or chance.random() < 0.4:
            person = f"employee-{len(people)}"
        else:
            # Mostly someone recent, whose last change may still be on its way.
            person = f"employee-{max(0, len(people) - 1 - int(chance.expovariate(0.01)))}"
        planned.append(_change(chance, person, people.get(person, {})))
        people[person] = planned[-1].holdings
        deliveries -= planned[-1].deliveries
    return planned


def _change(chance, person, before):
    path, luck = f"/v1/people/{person}/templates/face", chance.random()
    if not before or luck < 0.4:
        photo, devices = photo_of(chance.getrandbits(32)), chance.sample(list(DEVICES), chance.randint(2, 10))
        body = {"name": "Test Person", "data": base64.b64encode(photo).decode(), "devices": devices}
        after = dict.fromkeys(devices, hashlib.sha256(photo).hexdigest())
        return Change("PUT", path, body, person, after, len(before | after))
    if luck < 0.55:
        return Change("DELETE", f"/v1/people/{person}", None, person, {}, len(before))
    device, digest = chance.choice(list(DEVICES if luck < 0.8 else before)), next(iter(before.values()))
    if device in before:
        after = {other: digest for other in before if other != device}
        return Change("DELETE", f"{path}/devices/{device}", None, person, after, 1)
    return Change("PUT", f"{path}/devices/{device}", None, person, before | {device: digest}, 1)
