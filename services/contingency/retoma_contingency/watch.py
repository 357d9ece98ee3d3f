"""The outage watch: a Faust application that counts each destination's recent successes and failures.

Faust acknowledges an event even if its handler raised, so nothing that must not be lost goes through it.
"""

import asyncio
import contextlib
import importlib
import time
from collections import Counter
from typing import Any, NoReturn

import structlog
from pydantic import ValidationError

from retoma.database import UNAVAILABLE
from retoma.service import Service
from retoma.set_aside import Unreadable, set_aside
from retoma_contingency import verdicts
from retoma_contingency.outages import WINDOW, Calls
from retoma_schemas.base import explain
from retoma_schemas.destinations import DestinationTally

logger = structlog.get_logger()


async def watch(service: Service) -> NoReturn:
    # The contingency job must not wait for Faust to load.
    faust_app = await asyncio.to_thread(importlib.import_module, "retoma_contingency.faust_app")
    while True:
        await service.connected()
        try:
            await _run(faust_app.create(service.settings), service)
        except Exception as error:
            logger.warning("the outage watch failed, and starts again", reason=repr(error))
        await asyncio.sleep(1)


async def _run(app: Any, service: Service) -> None:
    settings = service.settings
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
        # A slow stop goes on by itself. Cut short, it could leave the consumer's thread running.
        await asyncio.wait([service.spawn(_stop(app))], timeout=3)


async def _stop(app: Any) -> None:
    try:
        await app.stop()
    except Exception as error:
        logger.warning("the outage watch did not stop cleanly", reason=repr(error))


def _recent(table: Any) -> dict[str, Calls]:
    sums = {"successes": Counter[str](), "failures": Counter[str]()}
    for (key, (_, window_end)), n in table.data.items():
        if window_end > time.time() - WINDOW:
            outcome, _, destination = key.partition("/")
            sums[outcome][destination] += n
    return {name: Calls(sums["successes"][name], failures) for name, failures in sums["failures"].items()}
