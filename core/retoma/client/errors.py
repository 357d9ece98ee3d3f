"""How a call fails. Only `InDoubt` leaves open whether it changed anything."""

# 502 and 504 are what a proxy says while reception is away.
TRY_AGAIN = frozenset({408, 429, 502, 503, 504})


class BadArgument(ValueError):
    """Nothing was sent, as the request could not have meant what the caller did."""


class CallFailed(Exception):
    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        # Of the last reply, or None if there was none.
        self.status = status
        # Of a submit: repeating the call with this key cannot make a second process.
        self.key: str | None = None

    @property
    def outage(self) -> bool:
        """Reception was away or busy, so other calls would fare no better just now."""
        return self.status is None or self.status in TRY_AGAIN


class Refused(CallFailed):
    """Reception said no, and would say so again."""


class NotFound(Refused):
    pass


class Unavailable(CallFailed):
    """Reception was away, busy or broken for as long as the client would wait. Nothing was changed."""


class InDoubt(CallFailed):
    """A request may have been carried out, and no later one settled whether it was."""
