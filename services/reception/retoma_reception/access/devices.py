"""The terminals, and the gateway that each is behind."""

from fastapi import APIRouter
from pydantic import BaseModel

from retoma.database import Connection, Pool
from retoma.outbox import Outbox
from retoma_reception.access.placements import SQL, Placement, place
from retoma_reception.paging import Limit, Page, page
from retoma_reception.problems import Problem
from retoma_schemas.base import Event, now
from retoma_schemas.pendencies import MAX_DEVICES, DeviceUnblocked, Id, PendencyRetired, Target


class Registration(BaseModel):
    gateway: Id


class Device(BaseModel):
    id: str
    gateway: str
    # Null if the gateway has never said.
    gateway_online: bool | None
    # The error code that holds its deliveries back until an operator's retry.
    blocked: str | None


class DeletedDevice(BaseModel):
    id: str
    templates_left: int
    detail: str


def router(pool: Pool, outbox: Outbox) -> APIRouter:
    routes = APIRouter(tags=["devices"])

    @routes.put("/devices/{device}")
    async def register_device(device: Id, body: Registration) -> Device:
        """Registers a device, or moves it to another gateway."""
        async with outbox.transaction() as (db, events):
            await db.execute(SQL["lock_everyone"])
            before = await db.fetchval(SQL["gateway_of"], device)
            if before != body.gateway:
                if await db.fetchval(SQL["count_devices"], body.gateway) >= MAX_DEVICES:
                    raise Problem(422, f"The gateway {body.gateway} already has {MAX_DEVICES} devices.")
                await db.execute(SQL["register"], device, body.gateway)
                events += await _reissue(db, device, body.gateway)
                if before:
                    events.append(await _unblock(db, device, before))
            return await _describe(db, device)

    @routes.get("/devices/{device}")
    async def get_device(device: Id) -> Device:
        return await _describe(pool, device)

    @routes.get("/devices")
    async def list_devices(
        limit: Limit = 100, gateway: Id | None = None, cursor: Id | None = None
    ) -> Page[Device]:
        rows = await pool.fetch(SQL["devices"], cursor or "", gateway, limit + 1)
        return page([Device(**row) for row in rows], limit, lambda device: device.id)

    @routes.delete("/devices/{device}")
    async def delete_device(device: Id) -> DeletedDevice:
        """Nothing more is sent to it, and the garbage collector takes its pendencies."""
        async with outbox.transaction() as (db, events):
            await db.execute(SQL["lock_everyone"])
            gateway = await db.fetchval(SQL["unregister"], device)
            if not gateway:
                raise unknown_device(device)
            left = await db.fetchval(SQL["abandon"], device)
            events.append(await _unblock(db, device, gateway))
        detail = (
            f"It may still hold {left} template(s). Wipe it, or register it again to have them removed."
            if left
            else "It holds no templates."
        )
        return DeletedDevice(id=device, templates_left=left, detail=detail)

    return routes


def unknown_device(device: str) -> Problem:
    return Problem(404, f"There is no device {device}.")


async def _describe(db: Connection | Pool, device: str) -> Device:
    row = await db.fetchrow(SQL["device"], device)
    if not row:
        raise unknown_device(device)
    return Device(**row)


async def _reissue(db: Connection, device: str, gateway: str) -> list[Event]:
    """Asks everything of the device again, removals included, through its new gateway."""
    rows = await db.fetch(SQL["placements_of_device"], device)
    retired = [
        PendencyRetired(
            at=now(),
            gateway=row["gateway"],
            person=row["person"],
            kind=row["kind"],
            reason="device_moved",
            targets=[Target(device=device, version=row["version"])],
        )
        for row in rows
        if row["gateway"]
    ]
    placements = [Placement(row["person"], row["kind"], device, gateway, row["action"]) for row in rows]
    return [*retired, *await place(db, placements)]


async def _unblock(db: Connection, device: str, gateway: str) -> DeviceUnblocked:
    request = await db.fetchval(SQL["next_version"])
    return DeviceUnblocked(at=now(), gateway=gateway, device=device, request=request)
