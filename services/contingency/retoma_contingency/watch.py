"""The outage watch: a Faust application that counts each destination's recent successes and failures.

Faust acknowledges an event even if its handler raised, so nothing that must not be lost goes through it.
"""

import asyncio
import contextlib
import importlib
import logging
import tempfile
import time
from collections import Counter
from typing import Any, NoReturn

import structlog
from pydantic import ValidationError

from retoma.database import UNAVAILABLE
from retoma.service import Service
from retoma.set_aside import Unreadable, set_aside
from retoma.settings import Settings, kafka_tls_context
from retoma_contingency import verdicts
from retoma_contingency.outages import WINDOW, Calls
from retoma_schemas.base import explain
from retoma_schemas.destinations import DestinationTally

logger = structlog.get_logger()


async def watch(service: Service) -> NoReturn:
    # Faust takes a while to import, and the contingency job must not wait for it.
    faust = await asyncio.to_thread(importlib.import_module, "faust")
    # These would repeat every failed connection; the service says it once.
    for name in ("faust", "mode", "aiokafka"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    while True:
        await service.connected()
        try:
            with tempfile.TemporaryDirectory(prefix="retoma-watch-") as folder:
                await _run(faust, service, folder)
        except Exception as error:
            logger.warning("the outage watch failed, and starts again", reason=repr(error))
        await asyncio.sleep(1)


async def _run(faust: Any, service: Service, folder: str) -> None:
    settings = service.settings
    app = faust.App(
        settings.topic("watch"),
        broker=[f"kafka://{address.strip()}" for address in settings.kafka.split(",")],
        broker_credentials=_credentials(faust, settings),
        datadir=folder,
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        topic_partitions=1,
        table_standby_replicas=0,
        table_cleanup_interval=WINDOW,
        broker_session_timeout=6,
        broker_heartbeat_interval=1,
        broker_rebalance_timeout=10,
        stream_recovery_delay=0,
        consumer_auto_offset_reset="latest",
    )
    tallies = app.topic(settings.topic("tallies"), key_serializer="raw", value_serializer="raw")
    # Faust keeps it in the topic watch-calls-changelog, which `retoma migrate` creates.
    table = app.Table("calls", default=int, partitions=1)
    counts = table.tumbling(1, expires=2 * WINDOW).relative_to_stream()

    async def count(stream: Any) -> None:
        async for value in stream:
            try:
                tally = DestinationTally.model_validate_json(value or b"")
                counts[f"successes/{tally.destination}"] += tally.successes
                counts[f"failures/{tally.destination}"] += tally.failures
            except ValidationError as error:
                unreadable = Unreadable(settings.topic("tallies"), None, explain(error), value or b"")
                await set_aside(service.db, "kafka", [unreadable])
            except Exception:
                logger.exception("the outage watch could not count a tally")

    app.agent(tallies, name="count")(count)
    app.finalize()
    try:
        await app.start()
        # Started anew after an outage, since Faust does not always find its way back from one.
        while not app.should_stop and not service.kafka.reason:
            await asyncio.sleep(1)
            # The tallies have one partition, so of many copies only one judges.
            if app.assignor.assigned_actives() and not app.rebalancing:
                with contextlib.suppress(*UNAVAILABLE):
                    await verdicts.renew(service, _recent(table))
    finally:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(app.stop(), 3)


def _credentials(faust: Any, settings: Settings) -> Any:
    tls = kafka_tls_context(settings) if settings.kafka_uses_tls else None
    if not settings.kafka_password:
        return tls
    return faust.SASLCredentials(
        username=settings.kafka_username,
        password=settings.kafka_password.get_secret_value(),
        mechanism=settings.kafka_mechanism,
        ssl_context=tls,
    )


def _recent(table: Any) -> dict[str, Calls]:
    sums = {"successes": Counter[str](), "failures": Counter[str]()}
    for (key, (_, window_end)), n in table.data.items():
        if window_end > time.time() - WINDOW:
            outcome, _, destination = key.partition("/")
            sums[outcome][destination] += n
    return {name: Calls(sums["successes"][name], failures) for name, failures in sums["failures"].items()}
