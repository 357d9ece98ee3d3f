"""Compares what the terminals hold, and what Retoma says, with what was asked. Pure."""

from collections import defaultdict
from dataclasses import dataclass

from tests.site.plan import name_of


@dataclass
class Seen:
    # By device: its `holdings()`, and its `history` of (user, digest or None).
    holdings: dict
    histories: dict
    pendencies: list
    # By device: the error code.
    blocked: dict
    locked_accounts: list
    # The texts that must never be logged, and were.
    leaks: list


def check(plan, digests, seen):
    """`digests` are by (person, photo). Gives the violations."""
    owners = {digest: key for key, digest in digests.items()}
    wanted, pendencies = defaultdict(dict), defaultdict(dict)
    for wish in plan.last.values():
        for device in plan.devices(wish):
            wanted[device][wish.person] = wish
    for pendency in seen.pendencies:
        pendencies[pendency["device"]][pendency["person"]] = pendency
    found = [f"{device}: its account is locked" for device in seen.locked_accounts]
    found += [f"a log holds {leak}" for leak in seen.leaks]
    if seen.blocked != (planted := {plan.wrong_password: "bad_credentials", plan.full: "device_full"}):
        found.append(f"blocked are {seen.blocked}, not {planted}")
    for device in plan.gateway_of:
        faults = [
            *_strays(wanted[device], seen.holdings[device], owners),
            *_deliveries(plan, device, wanted[device], seen.holdings[device], pendencies[device], digests),
            *_steps_back(seen.histories[device], owners),
        ]
        found += [f"{device}: {fault}" for fault in faults]
    return found


def _strays(wanted, holdings, owners):
    names = {name_of(person): person for person in wanted}
    if len({held["name"] for held in holdings}) < len(holdings):
        yield "has someone twice"
    for held in holdings:
        if held["name"] not in names:
            yield f"still has user {held['user']}, who does not belong there"
        elif held["sha256"] and owners.get(held["sha256"], [None])[0] != names[held["name"]]:
            yield f"has another's face for {names[held['name']]}"
        elif held["sha256"] and not held["opens"]:
            yield f"does not open for {names[held['name']]}"


def _deliveries(plan, device, wanted, holdings, pendencies, digests):
    faces = {held["name"]: held["sha256"] for held in holdings}
    for person, wish in wanted.items():
        is_there, pendency = faces.get(name_of(person)) == digests[person, wish.photo], pendencies.get(person)
        if device in (plan.wrong_password, plan.full):
            if not is_there and not pendency:
                yield f"lacks the face of {person}, and no pendency says so"
        elif wish.is_refused:
            if not (pendency and pendency["gave_up"] and (pendency["error"] or {}).get("code") == "no_face"):
                yield f"refuses the photo of {person}, and its pendency is {pendency}"
        elif not is_there:
            yield f"lacks the latest face of {person}"
        elif pendency:
            yield f"has the face of {person}, and yet a pendency: {pendency}"
    # A full terminal still takes removals.
    if device != plan.wrong_password:
        yield from (f"has a pendency for {person}, who was removed" for person in pendencies.keys() - wanted)


def _steps_back(history, owners):
    """Nobody in the plan comes back to a door, or to an earlier photo, even for a moment."""
    latest, removed = {}, set()
    for user, digest in history:
        if digest is None:
            removed.add(user)
        elif digest in owners:
            person, photo = owners[digest]
            if user in removed:
                yield f"got {person} back after their removal"
            elif photo < latest.get(user, 0):
                yield f"went back to an earlier photo of {person}"
            latest[user] = photo
