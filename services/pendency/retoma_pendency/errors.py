"""The enrolment error handler: what one is given, what it answers, and the built-in one."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from retoma_schemas.base import Text, as_text
from retoma_schemas.pendencies import Action, HandlerData, Verdict


class Handling(BaseModel, extra="forbid", frozen=True):
    """Whatever is left out stays as the built-in handler has it. All of it is written to Kafka."""

    verdict: Verdict | None = None
    instructions: Annotated[Text | None, BeforeValidator(lambda v: as_text(v) if type(v) is str else v)] = (
        None
    )
    data: HandlerData = None


@dataclass(frozen=True)
class Advice:
    verdict: Verdict
    instructions: str


@dataclass(frozen=True)
class EnrolmentError:
    """A device's refusal of an enrolment or a removal."""

    person: str
    kind: str
    device: str
    gateway: str
    action: Action
    retries: int
    code: str
    message: str | None
    built_in: Advice


_KNOWN = {
    "no_face": Advice(
        "permanent", "The terminal found no face. Take a new photo, from the front and in good light."
    ),
    "bad_photo": Advice(
        "permanent",
        "The terminal refused the photo. Take a sharp one with a single, centred, uncovered face.",
    ),
    "duplicate_face": Advice(
        "permanent", "The terminal has this face under another person. Remove that person, then retry."
    ),
    "message_too_large": Advice(
        "permanent", "The MQTT broker takes no message this large. Raise its packet limit, then retry."
    ),
    "bad_request": Advice(
        "permanent", "The terminal refused the person's id or name. Use one that this make accepts."
    ),
    "unsupported_kind": Advice(
        "permanent", "The gateway cannot put this kind of template on this terminal. Take the device off it."
    ),
    "device_misconfigured": Advice(
        "blocked",
        "The gateway cannot use the terminal, so it is paused. Check that it is in the gateway's file, "
        "is activated and has a trusted certificate, then retry.",
    ),
    "unreachable": Advice(
        "transient", "The gateway cannot reach the terminal. Check its power, cable and address, then retry."
    ),
    "not_removed": Advice(
        "transient", "The terminal still has the person after a removal. If this lasts, remove them on it."
    ),
    "device_full": Advice(
        "blocked", "The terminal is full, so its enrolments are paused. Remove people from it, then retry."
    ),
    "bad_credentials": Advice(
        "blocked", "The terminal refused the gateway's password, so it is paused. Correct that, then retry."
    ),
}
_OTHER = Advice(
    "transient", "The error may pass. If the retries run out, check the terminal and its gateway, then retry."
)


def built_in(code: str) -> Advice:
    return _KNOWN.get(code, _OTHER)
