"""People, their templates, and the devices that each template belongs on."""

from datetime import datetime
from typing import Annotated

import pybase64
from fastapi import APIRouter
from pydantic import BaseModel, Field

from retoma.database import Connection, Pool
from retoma.outbox import Outbox
from retoma_reception.access.devices import unknown_device
from retoma_reception.access.placements import SQL, Placement, place
from retoma_reception.access.uploads import Upload, Uploads
from retoma_reception.problems import Problem
from retoma_schemas.mqtt import MAX_TEMPLATE
from retoma_schemas.pendencies import MAX_DEVICES, Action, Id, PendencyCreated


class Template(BaseModel):
    name: Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]
    data: Annotated[str, Field(description="The template, in base64.")]
    devices: Annotated[list[Id], Field(max_length=MAX_DEVICES, fail_fast=True)]


class Asked(BaseModel):
    device: str
    kind: str
    action: Action
    version: int


class Changes(BaseModel):
    """What the request newly asks of devices. Repeating a request asks nothing."""

    person: str
    changes: list[Asked]

    @classmethod
    def of(cls, person: str, events: list[PendencyCreated]) -> "Changes":
        asked = [
            Asked(device=device, kind=event.kind, action=event.action, version=event.version)
            for event in events
            for device in event.devices
        ]
        return cls(person=person, changes=asked)


class Holding(Asked):
    # Null if the device was deleted, perhaps with the template still on it.
    gateway: str | None
    confirmed: bool
    confirmed_action: Action | None
    confirmed_version: int | None
    confirmed_at: datetime | None


class Person(BaseModel):
    id: str
    name: str | None
    erased: bool
    devices: list[Holding]


def router(pool: Pool, outbox: Outbox) -> APIRouter:
    routes = APIRouter(prefix="/people/{person}", tags=["people"])
    uploads = Uploads(outbox)

    @routes.put("/templates/{kind}", status_code=202)
    async def put_template(person: Id, kind: Id, body: Template) -> Changes:
        """This template belongs on exactly these devices."""
        upload = Upload(person, kind, body.name, _decode(body.data), frozenset(body.devices))
        return Changes.of(person, await uploads.store(upload))

    @routes.put("/templates/{kind}/devices/{device}", status_code=202)
    async def add_device(person: Id, kind: Id, device: Id) -> Changes:
        return await change_one(person, kind, device, "enroll")

    @routes.delete("/templates/{kind}/devices/{device}", status_code=202)
    async def remove_device(person: Id, kind: Id, device: Id) -> Changes:
        return await change_one(person, kind, device, "remove")

    async def change_one(person: str, kind: str, device: str, action: Action) -> Changes:
        async with outbox.transaction() as (db, events):
            await db.execute(SQL["lock_people"], [person])
            if not await db.fetchval(SQL["has_template"], person, kind):
                raise Problem(404, f"The person {person} has no template of the kind {kind}.")
            if not (gateway := await db.fetchval(SQL["gateway_of"], device)):
                raise unknown_device(device)
            enrolled = {r["device"] for r in await db.fetch(SQL["enrolments"], [person]) if r["kind"] == kind}
            if (device in enrolled) == (action == "enroll"):
                return Changes.of(person, [])
            if action == "enroll" and len(enrolled) >= MAX_DEVICES:
                raise Problem(422, f"The template is already on {MAX_DEVICES} devices.")
            events += (created := await place(db, [Placement(person, kind, device, gateway, action)]))
        return Changes.of(person, created)

    @routes.get("")
    async def get_person(person: Id) -> Person:
        """What each device should hold, and what it has confirmed."""
        async with pool.acquire() as db:
            return await _describe(db, person)

    @routes.delete("", status_code=202)
    async def erase_person(person: Id) -> Person:
        """Erases the name and the templates now, and removes the person from every device."""
        async with outbox.transaction() as (db, events):
            await db.execute(SQL["lock_people"], [person])
            enrolled = await db.fetch(SQL["enrolments"], [person])
            existed = await db.fetchval(SQL["erase"], person)
            events += await place(db, [Placement(**row, action="remove") for row in enrolled])
            return await _describe(db, person, existed=bool(existed))

    return routes


def _decode(text: str) -> bytes:
    """Many tools wrap base64 in lines."""
    try:
        data = pybase64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise Problem(422, f"data: is not base64: {error}.") from None
    if not data:
        raise Problem(422, "data: is empty.")
    if len(data) > MAX_TEMPLATE:
        raise Problem(413, f"data: the template has {len(data)} bytes, and the limit is {MAX_TEMPLATE}.")
    return data


async def _describe(db: Connection, person: str, existed: bool = False) -> Person:
    name = await db.fetchval(SQL["name"], person)
    holdings = [Holding(**row) for row in await db.fetch(SQL["holdings"], person)]
    if name is None and not holdings and not existed:
        raise Problem(404, f"There is no person {person}.")
    return Person(id=person, name=name, erased=name is None, devices=holdings)
