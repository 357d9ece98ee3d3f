"""One simulated terminal, and the part of the gateway contract that concerns it."""

from dataclasses import dataclass, field
from typing import Any, Literal

Behaviour = Literal["ack", "fail", "silent"]


@dataclass
class Terminal:
    behaviour: Behaviour = "ack"
    error: dict[str, str] = field(default_factory=dict)
    # By person and kind. A version outlives a removal, so that a late enrolment cannot undo it.
    versions: dict[tuple[str, str], int] = field(default_factory=dict)
    templates: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)

    def apply(self, person: str, kind: str, version: int, sha256: str | None) -> dict[str, Any] | None:
        """Stores the template with that digest, or removes it. Gives the result to ack, if any."""
        if self.behaviour == "silent" or version < self.versions.get((person, kind), 0):
            return None
        self.versions[person, kind] = version
        if self.behaviour == "fail":
            return {"ok": False, "error": self.error}
        if sha256 is None:
            self.templates.pop((person, kind), None)
        else:
            self.templates[person, kind] = {
                "person": person,
                "kind": kind,
                "version": version,
                "sha256": sha256,
            }
        return {"ok": True}
