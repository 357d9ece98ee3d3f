"""What a program imports to define its processes."""

from retoma.context import Context
from retoma.definition import Process
from retoma.outcomes import InvalidInput, Park, Reject, RetryLater, SignalTimeout

__all__ = ["Context", "InvalidInput", "Park", "Process", "Reject", "RetryLater", "SignalTimeout"]
