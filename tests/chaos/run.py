"""One chaos run: two of each service, under load, under a schedule of faults."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import httpx

from retoma_cli.local.child import wait_until_ready
from retoma_simulators.gateway import Gateway
from tests.chaos import workload
from tests.chaos.checker import Violation, check
from tests.chaos.clients import Clients
from tests.chaos.ledgers import SERVICES, Attempt, Ledgers
from tests.chaos.saboteur import Saboteur
from tests.chaos.schedule import COPIES

# The only timers that are shortened. By default a lost command is sent again after 30 to 50 s.
TIMERS = {"RETOMA_PENDENCY_INTERVAL": "1", "RETOMA_PENDENCY_MIN_AGE": "5"}
# Far below RETOMA_STALE_AFTER, so a process that needs that backstop counts as stuck.
STUCK_AFTER = 45


@dataclass
class Run:
    ledgers: Ledgers
    violations: list[Violation]
    deliveries_asked: int
    # The (person, device, version) of each target of each command that a gateway got.
    deliveries_seen: list[tuple[str, str, int]]
    requests_repeated: int
    began: float
    load_ended: float
    ended: float


def run_chaos(deployment, strikes, *, seed, processes, deliveries, seconds, app="tests.chaos.app"):
    """`deployment` is migrated, on servers of its own, and has no service yet."""
    steps_folder = deployment.folder / "steps"
    steps_folder.mkdir(parents=True)
    deployment.env |= TIMERS | {"RETOMA_APP": app, "LEDGER_FOLDER": str(steps_folder)}
    services = start_services(deployment)
    saboteur = Saboteur(deployment, services)
    ledgers = Ledgers(faults=saboteur.faults)
    clients = Clients([services["reception", copy].url for copy in COPIES], deployment.api_key, ledgers)
    submissions, changes = workload.submissions(seed, processes), workload.changes(seed, deliveries)
    for device, gateway in workload.DEVICES.items():
        deployment.http.put(f"/v1/devices/{device}", json={"gateway": gateway}).raise_for_status()

    async def load_under_faults():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(len(strikes) + 1))
        async with asyncio.TaskGroup() as group:
            group.create_task(saboteur.carry_out(strikes))
            await clients.work(submissions, changes, seconds)
            return time.time()

    with ExitStack() as stack:
        url = deployment.env["RETOMA_MQTT_URL"]
        gateways = [stack.enter_context(Gateway(url, name)) for name in workload.GATEWAYS]
        began = time.time()
        load_ended = asyncio.run(load_under_faults())
        wait_for_quiet(deployment, gateways, ledgers.asked)
        saboteur.stop_services()
    ledgers.held = holdings(gateways)
    ledgers.attempts = read_attempts(steps_folder)
    ledgers.notifications = deployment.records("notifications")
    seen = [
        (message["person"], target["device"], target["version"])
        for gateway in gateways
        for message in gateway.messages
        for target in message["targets"]
    ]
    asked = sum(change.deliveries for change in changes)
    return Run(ledgers, check(ledgers), asked, seen, clients.repeats, began, load_ended, time.time())


def start_services(deployment):
    """The second copy of each has a name, so that both kinds of group member are tried."""
    services = {
        (name, copy): deployment.start(name, {"RETOMA_INSTANCE_ID": name} if copy == 2 else None, wait=False)
        for name in SERVICES
        for copy in COPIES
    }
    wait_until_ready(list(services.values()))
    return services


def wait_for_quiet(deployment, gateways, asked):
    """Until nothing is left to do, or nothing has been finished for long.

    Retoma's own counts decide only when to look. The verdict does not use them.
    """
    least, progressed_at = float("inf"), time.monotonic()
    while least and time.monotonic() - progressed_at < STUCK_AFTER:
        time.sleep(0.5)
        try:
            stats = deployment.http.get("/v1/stats").raise_for_status().json()
        except httpx.HTTPError:
            continue
        left = (
            stats["processes"]["waiting"] + stats["processes"]["processing"] + stats["pendencies"]["pending"]
        )
        left += len(asked.items() ^ holdings(gateways).items())
        if left < least:
            least, progressed_at = left, time.monotonic()


def holdings(gateways):
    return {
        (device, template["person"]): template["sha256"]
        for gateway in gateways
        for device, templates in gateway.holdings().items()
        for template in templates
    }


def read_attempts(folder):
    attempts = []
    for ledger in folder.iterdir():
        running = {}
        # A kill may have torn the last line.
        for line in ledger.read_text().split("\n")[:-1]:
            what, at, process_id, step, number, *rest = json.loads(line)
            if what == "began":
                order, given = rest
                attempts.append(Attempt(process_id, order, step, number, int(ledger.name), at, given))
                running[process_id, step, number] = attempts[-1]
            else:
                attempt = running[process_id, step, number]
                attempt.ended, attempt.outcome = at, rest[0]
    return attempts
