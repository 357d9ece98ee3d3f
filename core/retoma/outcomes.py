"""What a step, or a check of input, raises to say what should happen."""

MAX_WAIT = 10 * 365 * 24 * 3600


class RetryLater(Exception):
    """Run this step again after `after` seconds. The wait holds no slot and is not a failure."""

    def __init__(self, after: float, reason: str | None = None) -> None:
        if not after <= MAX_WAIT:
            raise ValueError(f"RetryLater takes seconds, at most ten years' worth, not {after!r}")
        self.after = max(float(after), 0)
        super().__init__(reason or f"asked to wait {self.after:g} s")


class Reject(Exception):
    """End the process as rejected."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)


class Park(Exception):
    """Stop the process until a person retries or cancels it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)


class InvalidInput(Exception):
    """Refuse a document at reception. The caller gets 422 with this message, and no process is made."""
