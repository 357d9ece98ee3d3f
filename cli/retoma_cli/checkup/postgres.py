"""PostgreSQL: whether a commit lasts, and whether names and photos stay out of its log."""

import time
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import asyncpg

from retoma import database, topics
from retoma.migrate import MIGRATIONS
from retoma.migrate import SQL as MIGRATE_SQL
from retoma.settings import load
from retoma_cli.checkup.findings import Finding, fail, is_local, ok, warn
from retoma_cli.server_settings import PostgresSettings

SQL = database.queries("retoma_cli.checkup", "postgres.sql")
# Seconds. Due times are set by one machine's clock and compared with another's.
MAX_SKEW = 2
# Four services, with a pool of ten each.
CONNECTIONS = 40


@dataclass
class Logs:
    """What the tables know of Kafka's logs, by the topic's short name. Empty if they could not be read."""

    pins: dict[str, Any] = field(default_factory=dict)
    positions: dict[tuple[str, int], int] = field(default_factory=dict)


async def check(logs: Logs) -> AsyncIterator[Finding]:
    """Fills in `logs` on its way."""
    try:
        db = await database.connect(load(PostgresSettings))
        try:
            settings = dict(map(tuple, await db.fetch(SQL["settings"])))
            yield ok(f"Version {settings['server_version']} answers.")
            before, session, after = time.time(), (await db.fetch(SQL["session"]))[0], time.time()
            skew = max(before - session["now"], session["now"] - after)
            for finding in [*judge_settings(settings), *judge_session(dict(session), skew)]:
                yield finding
            applied = set(await db.fetchval(MIGRATE_SQL["applied"]) if session["has_tables"] else ())
            yield judge_tables(applied)
            if applied:
                logs.pins = {pin["name"]: pin for pin in await db.fetch(topics.SQL["pins"])}
                logs.positions = {(topic, n): offset for topic, n, offset in await db.fetch(SQL["positions"])}
        finally:
            db.terminate()
    except (*database.UNAVAILABLE, asyncpg.PostgresError) as error:
        yield fail(
            f"Cannot use it: {str(error) or 'timed out'}", "Check the server, and RETOMA_DATABASE_URL."
        )


def judge_tables(applied: set[int]) -> Finding:
    if missing := MIGRATIONS.keys() - applied:
        return fail(
            f"The tables lack {len(missing)} of {len(MIGRATIONS)} migrations.", "Run `retoma migrate`."
        )
    if applied - MIGRATIONS.keys():
        return warn("A newer Retoma has migrated the tables.", "Upgrade this one.")
    return ok("The tables are up to date.")


def judge_settings(settings: Mapping[str, str]) -> Iterator[Finding]:
    risks = {
        "fsync": "a power cut can corrupt the database",
        "synchronous_commit": "a crash can lose documents that were answered with 202",
        "full_page_writes": "a power cut can corrupt the database, unless the file system never tears a page",
    }
    unsafe = [name for name in risks if settings[name] == "off"]
    for name in unsafe:
        yield (warn if name == "full_page_writes" else fail)(
            f"{name} is off: {risks[name]}.", "Set it to on."
        )
    if not unsafe:
        yield ok("Commits reach the disk before they are confirmed.")
    if settings["autovacuum"] == "off":
        yield warn("autovacuum is off: erased photos stay on disk, and tables grow.", "Set it to on.")
    if settings["server_encoding"] != "UTF8":
        yield fail(f"The database's encoding is {settings['server_encoding']}.", "Create it with UTF8.")
    logs_statements = settings["log_statement"] in ("mod", "all") or any(
        settings[name] != "-1" for name in ("log_min_duration_statement", "log_min_duration_sample")
    )
    if logs_statements and settings["log_parameter_max_length"] != "0":
        yield warn(
            "Statements are logged with their parameters, so names and photos outlast an erasure.",
            "Set log_parameter_max_length to 0.",
        )
    if settings["log_parameter_max_length_on_error"] != "0":
        yield warn(
            "Failed statements are logged with their parameters, which hold names and photos.",
            "Set log_parameter_max_length_on_error to 0.",
        )
    if int(settings["max_connections"]) - int(settings["superuser_reserved_connections"]) < CONNECTIONS:
        yield warn(
            f"max_connections is {settings['max_connections']}, and the four services may use {CONNECTIONS}.",
            "Raise it: each copy of a service may use 10.",
        )


def judge_session(session: Mapping[str, Any], skew: float) -> Iterator[Finding]:
    if session["read_only"]:
        yield fail("It is read-only, as a standby is.", "Point RETOMA_DATABASE_URL at the primary.")
    if session["client"] and not is_local(session["client"]) and not session["tls"]:
        yield warn(
            "Documents and photos cross the network in clear.",
            "Add ?sslmode=verify-full to RETOMA_DATABASE_URL.",
        )
    if skew > MAX_SKEW:
        yield warn(
            f"Its clock is {skew:.0f} s from this machine's, which shifts retries.", "Run NTP on both."
        )
