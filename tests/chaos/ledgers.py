"""What was seen from outside Retoma during a run. Times are seconds on the machine's clock."""

from dataclasses import dataclass, field

STEPS = ("reserve", "invoice", "ship")
SERVICES = ("reception", "processor", "contingency", "pendency")
SERVERS = ("kafka", "postgres", "mosquitto")
UNASKED = ("crash", "not ready")


@dataclass(slots=True)
class Order:
    """A document that a client submitted, and what it was told."""

    number: int
    process_id: str
    # How its steps end it, if nobody cancels it. None if they never do.
    ending: str | None = "completed"
    cancel_sent: bool = False


@dataclass(slots=True)
class Attempt:
    """One call of a step, as the step itself wrote it down."""

    process_id: str
    order: int
    step: str
    number: int
    pid: int
    began: float
    # The result of the step before.
    given: str | None = None
    # Both are None if its worker died first. The outcome is ok, fail, wait, reject or aborted.
    ended: float | None = None
    outcome: str | None = None

    @property
    def result(self):
        return result_of(self.process_id, self.step, self.number)


def result_of(process_id, step, attempt):
    """No two attempts return the same."""
    return f"{process_id}/{step}/{attempt}"


@dataclass(slots=True)
class Fault:
    """It ends when its target is thawed, or answers again."""

    # kill, freeze, restart, rebuild or failed rebuild; or one of UNASKED, which are violations.
    action: str
    target: str
    pid: int | None
    began: float
    ended: float


@dataclass
class Ledgers:
    orders: list[Order] = field(default_factory=list)
    # Replies that no client should get, and requests that never got one.
    complaints: list[str] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    # The public topic's records.
    notifications: list[dict] = field(default_factory=list)
    # The photo's digest for each (device, person): as last asked for, and as the terminals have it.
    asked: dict[tuple[str, str], str] = field(default_factory=dict)
    held: dict[tuple[str, str], str] = field(default_factory=dict)
