"""Orders that make the simulator fail."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator


class Failure(BaseModel):
    model_config = ConfigDict(extra="forbid")

    service: Literal["authorization", "query"]
    mode: Literal["drop_reply", "down", "cstat"]
    cstat: Annotated[int, Field(ge=100, le=9999)] | None = None
    # Calls still to fail; None is until cleared.
    calls: PositiveInt | None = None
    key: str | None = None

    @model_validator(mode="after")
    def _cstat_goes_with_its_mode(self) -> Self:
        if (self.mode == "cstat") != (self.cstat is not None):
            raise ValueError('give "cstat" with the mode "cstat", and with no other')
        return self


def take(orders: list[Failure], service: str, key: str) -> Failure | None:
    """Uses one call of the oldest order that applies."""
    for position, order in enumerate(orders):
        if order.service == service and order.key in (None, key):
            if order.calls == 1:
                del orders[position]
            elif order.calls:
                order.calls -= 1
            return order
    return None
