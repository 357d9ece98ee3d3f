"""The `retoma` command. Each command imports what it needs when it runs, to keep start-up quick."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_DATA = Path(".retoma")
RECEPTION_PORT = 8080

app = typer.Typer(
    help="Multi-step processes that resume from the step that failed, and deliveries that go on until "
    "confirmed. Settings come from RETOMA_* environment variables.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


class Service(StrEnum):
    RECEPTION = "reception"
    PROCESSOR = "processor"
    CONTINGENCY = "contingency"
    PENDENCY = "pendency"


@contextmanager
def plain_errors() -> Iterator[None]:
    """What the operator can mend is told without a traceback."""
    from retoma.errors import SetupError

    try:
        yield
    except (SetupError, OSError) as error:
        print(f"retoma: {error}", file=sys.stderr)
        raise typer.Exit(2) from None


def show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("retoma", version("retoma"))
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    service: Service,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="HTTP port; 0 picks a free one. By default 8080 to 8083."),
    ] = None,
) -> None:
    """Run one service in the foreground."""
    with plain_errors():
        import retoma.service

        if port is None:
            port = RECEPTION_PORT + list(Service).index(service)
        retoma.service.run(importlib.import_module(f"retoma_{service}.main").serve(port))


@app.command()
def migrate() -> None:
    """Create or upgrade the tables and topics."""
    with plain_errors():
        import asyncio

        import retoma.migrate
        from retoma.settings import Settings, load

        asyncio.run(retoma.migrate.migrate(load(Settings)))
        print("Tables and topics are up to date.")
