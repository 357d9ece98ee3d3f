"""The checks of `retoma doctor`. Each module gathers one server's facts, and judges them apart from that."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from retoma.client import BadArgument
from retoma.errors import SetupError
from retoma.settings import Settings, load
from retoma.webhooks import WebhookSettings
from retoma_cli.checkup import kafka, mosquitto_conf, mqtt, postgres, reception
from retoma_cli.checkup.findings import Finding, fail, ok, warn
from retoma_pendency.settings import PendencySettings
from retoma_processor.settings import ProcessorSettings
from retoma_reception.settings import ReceptionSettings

# Seconds for all that one server is asked.
PATIENCE = 30
SERVICES: dict[str, list[type[Settings]]] = {
    "reception": [ReceptionSettings, WebhookSettings],
    "processor": [ProcessorSettings, WebhookSettings],
    "pendency": [PendencySettings],
}


async def examine(conf: Path | None) -> list[tuple[str, Finding]]:
    """Each finding, with the part that it is about."""
    found = [("Settings", finding) for finding in _settings()]
    of_broker = [("Mosquitto", finding) for finding in mosquitto_conf.check(conf)] if conf else []
    # Kafka's logs are compared with what the tables say of them, if PostgreSQL answers.
    tables: asyncio.Future[postgres.Logs] = asyncio.Future()

    async def check_postgres() -> list[tuple[str, Finding]]:
        logs = postgres.Logs()
        try:
            return await _run("PostgreSQL", "RETOMA_DATABASE_URL", lambda: postgres.check(logs))
        finally:
            tables.set_result(logs)

    for findings in await asyncio.gather(
        _run("Reception", "RETOMA_URL", reception.check),
        check_postgres(),
        _run("Kafka", "RETOMA_KAFKA", lambda: kafka.check(asyncio.shield(tables))),
        _run("MQTT", "RETOMA_MQTT_URL", mqtt.check),
    ):
        found += findings
    return found + of_broker


async def _run(
    part: str, variable: str, check: Callable[[], AsyncIterator[Finding]]
) -> list[tuple[str, Finding]]:
    if not os.environ.get(variable):
        return [(part, warn("Not checked.", f"Set {variable}."))]
    findings = []
    try:
        async with asyncio.timeout(PATIENCE):
            async for finding in check():
                findings.append(finding)
    except (SetupError, BadArgument) as error:
        findings.append(fail(str(error), "Mend the setting."))
    except TimeoutError:
        findings.append(fail(f"No answer in {PATIENCE} s.", f"Check the server, and {variable}."))
    return [(part, finding) for finding in findings]


def _settings() -> list[Finding]:
    """Of each service that this environment could run."""
    valid, faults = [], dict[str, None]()
    for service, kinds in SERVICES.items():
        needed = [name for kind in kinds for name, field in kind.model_fields.items() if field.is_required()]
        if all(os.environ.get(f"RETOMA_{name.upper()}") for name in needed):
            try:
                for kind in kinds:
                    load(kind)
                valid.append(service)
            except SetupError as error:
                faults[str(error)] = None
    findings = [fail(fault, "A service would refuse to start.") for fault in faults]
    return findings + ([ok(f"Valid for {', '.join(valid)}.")] if valid else [])
