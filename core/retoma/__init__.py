"""What a program imports to define its processes."""

from importlib import import_module
from typing import TYPE_CHECKING

from retoma.enrolment import EnrolmentFailed
from retoma.outcomes import InvalidInput, Park, Reject, RetryLater, SignalTimeout

__all__ = [
    "Context",
    "EnrolmentFailed",
    "InvalidInput",
    "Park",
    "Process",
    "Reject",
    "RetryLater",
    "SignalTimeout",
]

if TYPE_CHECKING:
    from retoma.context import Context
    from retoma.definition import Process
else:

    def __getattr__(name):
        """These two load pydantic, which `retoma.client` and most commands do without."""
        if name not in ("Context", "Process"):
            raise AttributeError(f"module 'retoma' has no attribute {name!r}")
        return getattr(import_module("retoma.context" if name == "Context" else "retoma.definition"), name)
