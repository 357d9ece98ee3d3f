"""How the site stands, for Prometheus."""

import asyncio
from typing import NoReturn

from prometheus_client import Counter, Gauge

from retoma.database import Pool, persevere, queries

SQL = queries("retoma_pendency", "pendency.sql")
REFRESH_INTERVAL = 2

GIVEUPS = Counter("retoma_pendency_giveups", "Enrolments that this copy gave up, one for each device")
# From the tables, so each copy reports the whole site, even while a partition has no owner.
PENDENCIES = Gauge("retoma_pendencies", "Deliveries that are not confirmed", ["state"])
OFFLINE = Gauge(
    "retoma_gateways_offline", "Gateways with devices that are offline, or whose heartbeat lapsed"
)
BLOCKED = Gauge("retoma_devices_blocked", "Devices that are paused until an operator's retry")


async def refresh(db: Pool) -> NoReturn:
    while True:
        (standing,) = await persevere(lambda: db.fetch(SQL["standing"]))
        for state in ("pending", "gave_up", "overdue_removals"):
            PENDENCIES.labels(state).set(standing[state])
        OFFLINE.set(standing["offline"])
        BLOCKED.set(standing["blocked"])
        await asyncio.sleep(REFRESH_INTERVAL)
