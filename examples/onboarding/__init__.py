"""Onboards an employee: enrols the face, waits for the doors, and says so.

Input, results and errors stay in the log for ever, so they hold ids alone. The name and the photo go
from the HR system straight to the API, where they can be erased.
"""

from pydantic import BaseModel, Field

from retoma import Context, Park, Process, Reject
from retoma.client import Client, Refused

from . import hr

DAY = 24 * 3600


class Hire(BaseModel, extra="forbid"):
    person: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")


onboarding = Process("onboarding", input=Hire, labels=lambda hire: {"person": hire.person})


@onboarding.step(destination="hr")
def find(ctx: Context) -> None:
    if hr.employee(ctx.input.person) is None:
        raise Reject(f"HR has no employee {ctx.input.person}.")
    if hr.photo(ctx.input.person) is None:
        ctx.signal("photo_taken", timeout=14 * DAY)


# A cancel from here on would leave the face on the doors.
@onboarding.step(cancellable=False)
def enrol(ctx: Context) -> None:
    person = ctx.input.person
    employee, photo = hr.employee(person), hr.photo(person)
    if employee is None or photo is None:
        raise Park(f"HR has no record or no photo of {person}. Add it, then retry.")
    try:
        # Safe to repeat: the same template on the same doors asks nothing new of them.
        with Client() as retoma:
            retoma.put_template(person, "face", name=employee.name, data=photo, devices=employee.doors)
    except Refused as refusal:
        raise Park(f"The face of {person} was refused: {refusal}") from None


@onboarding.step
async def wait_for_doors(ctx: Context) -> list[str]:
    return await ctx.enrolment(ctx.input.person, "face", timeout=3 * DAY)


@onboarding.step(destination="hr")
def notify(ctx: Context) -> list[str]:
    doors = ctx.result(wait_for_doors)
    hr.welcome(ctx.input.person, doors)
    return doors
