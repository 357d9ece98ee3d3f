"""Whether each device has a person's template and, if not, what is in the way."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Item = Mapping[str, Any]
# Those that need someone come first.
ORDER = (
    "overdue",
    "gave_up",
    "blocked",
    "offline",
    "deleted",
    "removing",
    "sending",
    "enrolled",
    "unassigned",
)


@dataclass
class Door:
    device: str
    gateway: str | None
    state: str
    # Null where nothing was ever asked of the device, or what was is removed.
    holding: Item | None = None
    pendency: Item | None = None


def state_of(pendency: Item, is_offline: bool) -> str:
    if pendency["gave_up"]:
        return "gave_up"
    if pendency["overdue"]:
        return "overdue"
    if is_offline:
        return "offline"
    if pendency["action"] == "remove":
        return "removing"
    return "blocked" if pendency["blocked"] else "sending"


def doors_of(person: Item, devices: Sequence[Item], pendencies: Sequence[Item]) -> list[Door]:
    """One for each template that a device has to do with, and one for each other device."""
    offline = {device["id"] for device in devices if device["gateway_online"] is False}
    pending = {(p["device"], p["kind"], p["version"]): p for p in pendencies}
    doors = []
    for holding in person["devices"]:
        device, removal = holding["device"], holding["action"] == "remove"
        pendency = pending.get((device, holding["kind"], holding["version"]))
        if holding["confirmed"] and removal:
            continue
        if holding["confirmed"]:
            state, pendency = "enrolled", None
        elif not holding["gateway"]:
            state, pendency = "deleted", None
        elif pendency:
            state = state_of(pendency, device in offline)
        else:
            # The pendency's row follows the request by a moment.
            state = "offline" if device in offline else "removing" if removal else "sending"
        doors.append(Door(device, holding["gateway"], state, holding, pendency))
    assigned = {door.device for door in doors}
    doors += [Door(d["id"], d["gateway"], "unassigned") for d in devices if d["id"] not in assigned]
    return sorted(doors, key=lambda door: (ORDER.index(door.state), naturally(door.device)))


def naturally(name: str) -> list[str]:
    """A sort key that puts door-2 before door-10."""
    return [part.zfill(64) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]
