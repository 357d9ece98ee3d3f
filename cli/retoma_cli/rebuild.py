"""`retoma rebuild`."""

import asyncio
from typing import Any

from retoma_pendency.projection import PENDENCIES
from rich.progress import MofNCompleteColumn, Progress

from retoma.projection import Projection
from retoma.rebuild import rebuild
from retoma.settings import Settings, load
from retoma_processor.projection import PROCESSES


def rebuild_projections() -> None:
    settings = load(Settings)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), "events") as progress:
        _rebuild(settings, PROCESSES, progress)
        _rebuild(settings, PENDENCIES, progress)
    print("The projections are rebuilt.")


def _rebuild(settings: Settings, projection: Projection[Any, Any, Any], progress: Progress) -> None:
    bar = progress.add_task(projection.name, total=0)
    asyncio.run(
        rebuild(settings, projection, lambda done, total: progress.update(bar, completed=done, total=total))
    )
