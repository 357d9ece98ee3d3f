"""What the simulator has been asked and has authorized, kept across restarts."""

import sqlite3
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from retoma_simulators.sefaz.keys import natural_key

_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS authorizations (
    environment TEXT, key TEXT, protocol TEXT, digest TEXT, at TEXT, natural_key TEXT,
    UNIQUE (environment, natural_key)
);
CREATE TABLE IF NOT EXISTS calls (key TEXT, service TEXT, cstat INTEGER, failure TEXT, sha256 TEXT);
"""


class Authorization(NamedTuple):
    environment: str
    key: str
    protocol: str
    digest: str
    at: str


class Ledger:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path, isolation_level=None)
        self._database.executescript(_TABLES)

    def close(self) -> None:
        self._database.close()

    def holder_of_number(self, environment: str, key: str) -> Authorization | None:
        """The authorization of the number that `key` names, under this key or another."""
        row = self._database.execute(
            "SELECT environment, key, protocol, digest, at FROM authorizations"
            " WHERE environment = ? AND natural_key = ?",
            (environment, natural_key(key)),
        ).fetchone()
        return Authorization(*row) if row else None

    def authorize(self, environment: str, key: str, digest: str, at: str) -> Authorization:
        (last,) = self._database.execute("SELECT coalesce(max(rowid), 0) FROM authorizations").fetchone()
        granted = Authorization(environment, key, f"1{key[:2]}{at[2:4]}{last + 1:010}", digest, at)
        self._database.execute(
            "INSERT INTO authorizations VALUES (?, ?, ?, ?, ?, ?)", (*granted, natural_key(key))
        )
        return granted

    def record_call(
        self, key: str, service: str, cstat: int | None, failure: str | None, sha256: str
    ) -> None:
        self._database.execute(
            "INSERT INTO calls VALUES (?, ?, ?, ?, ?)", (key, service, cstat, failure, sha256)
        )

    def entries(self, only: str | None = None) -> defaultdict[str, dict[str, list[dict[str, Any]]]]:
        """Calls and authorizations, oldest first, by access key."""
        shown = {
            "calls": ["service", "cstat", "failure", "sha256"],
            "authorizations": ["environment", "protocol", "digest"],
        }
        found: defaultdict[str, dict[str, list[dict[str, Any]]]] = defaultdict(
            lambda: {table: [] for table in shown}
        )
        for table, columns in shown.items():
            query = (
                f"SELECT key, {', '.join(columns)} FROM {table} WHERE key = coalesce(?, key) ORDER BY rowid"
            )
            for key, *values in self._database.execute(query, (only,)):
                found[key][table].append(dict(zip(columns, values, strict=True)))
        return found
