"""Delivers every person's photo to every device behind one simulated gateway."""

import base64
import hashlib
import json
import time
from collections import Counter

from benchmarks.checks import count_down, require
from benchmarks.engines.retoma import Retoma
from benchmarks.lab import Lab
from benchmarks.load import in_parallel
from benchmarks.usage import CpuMeter
from retoma.database import open_pool
from retoma_simulators.gateway.photos import photo

GATEWAY = "benchmark"
DEVICES = [f"door-{number}" for number in range(20)]
PHOTO_BYTES = 60_000
CONNECTIONS = 16


async def run(lab: Lab) -> None:
    retoma = await lab.retoma()
    gateway = await retoma.start_simulator("gateway", "--gateway", GATEWAY)
    for device in DEVICES:
        await retoma.api("PUT", f"/devices/{device}", json.dumps({"gateway": GATEWAY}).encode())
    # Made beforehand, so that the driver takes little of the machine while the clock runs.
    digests, bodies, photos = {}, {}, 0
    for number in range(lab.sizes.people):
        person, jpeg = f"employee-{number}", photo(number, PHOTO_BYTES)
        template = {"name": "Test Person", "data": base64.b64encode(jpeg).decode(), "devices": DEVICES}
        photos += len(template["data"])
        digests[person], bodies[person] = hashlib.sha256(jpeg).hexdigest(), json.dumps(template).encode()
    deliveries = len(bodies) * len(DEVICES)

    async def enrol(person: str) -> None:
        await retoma.api("PUT", f"/people/{person}/templates/face", bodies[person])

    cpu, began = CpuMeter(retoma.programs), time.perf_counter()
    await in_parallel(enrol, bodies, CONNECTIONS)
    accepted = time.perf_counter()
    cleared = await _last_row_cleared(retoma, deliveries)
    cpu_ms = cpu.milliseconds(per=len(bodies))

    held = json.loads(await retoma.request("GET", f"{gateway.url}/devices"))
    for device in DEVICES:
        holds = {template["person"]: template["sha256"] for template in held.get(device, [])}
        require(holds == digests, f"{device} does not hold everyone's photo")
    messages = json.loads(await retoma.request("GET", f"{gateway.url}/messages"))["items"]
    sent = Counter((each["person"], target["device"]) for each in messages for target in each["targets"])
    require(len(sent) == sent.total() == deliveries, f"{sent.total()} sends for {deliveries} deliveries")
    retoma.kill(gateway)

    lab.report.add("accepted", len(bodies) / (accepted - began), "people/s")
    lab.report.add(f"{deliveries:,} deliveries", deliveries / (cleared - began), "cleared/s", (">=", 5000))
    size = sum(message["size"] for message in messages)
    lab.report.add("bytes of MQTT commands / one base64 photo each", size / photos, "x", ("<=", 1.05))
    lab.report.add_each("CPU", cpu_ms, "ms/person")


async def _last_row_cleared(retoma: Retoma, deliveries: int) -> float:
    """Rows appear a moment after their 202, so an empty table is the end only if all are confirmed."""
    emptied = 0.0

    async def outstanding() -> int:
        nonlocal emptied
        if rows := sum((await retoma.stats("pendencies")).values()):
            return rows
        emptied = time.perf_counter()
        return deliveries - int(await db.fetchval("select count(*) from holdings where confirmed"))

    async with await open_pool(retoma.settings) as db:
        await count_down("pendencies", outstanding, pause=0.05)
    return emptied
