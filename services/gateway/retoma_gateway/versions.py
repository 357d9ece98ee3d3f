"""The highest version seen for each person, kind and device, on disk. It holds no name and no template."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from retoma.errors import SetupError
from retoma_schemas.pendencies import Target

_SETUP = """
pragma locking_mode = exclusive;
pragma journal_mode = wal;
begin exclusive;
create table if not exists versions (
    person text, kind text, device text, version integer not null, applied integer not null,
    primary key (person, kind, device)
) without rowid;
commit;
"""
_RAISE = """
insert into versions values (?, ?, ?, ?, false)
on conflict (person, kind, device) do update set version = excluded.version, applied = false
where excluded.version > version
"""
_ROW = "person = ? and kind = ? and device = ? and version = ?"


class Versions:
    def __init__(self, path: Path) -> None:
        try:
            path.touch(0o600)
            self._db = sqlite3.connect(path, timeout=0)
            self._db.executescript(_SETUP)
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", None) == "SQLITE_BUSY":
                raise SetupError(f"Another `retoma gateway` is using {path}. Stop it first.") from None
            raise SetupError(f"Cannot keep versions in {path}: {error}") from None

    def admit(self, person: str, kind: str, targets: Sequence[Target]) -> list[Target]:
        """Gives the targets that no higher version has overtaken.

        They are on disk before a terminal is touched. So a late enrolment is refused even after a removal
        that failed, or that a power cut left half done.
        """
        self._db.execute("pragma synchronous = full")
        with self._db:
            self._db.executemany(_RAISE, [(person, kind, t.device, t.version) for t in targets])
        # To forget that a version was applied only has it applied again, so that need not wait for the disk.
        self._db.execute("pragma synchronous = normal")
        return [target for target in targets if self.is_applied(person, kind, target) is not None]

    def is_applied(self, person: str, kind: str, target: Target) -> bool | None:
        """None unless the target's version is the highest."""
        key = (person, kind, target.device, target.version)
        row = self._db.execute(f"select applied from versions where {_ROW}", key).fetchone()
        return bool(row[0]) if row else None

    def mark_applied(self, person: str, kind: str, target: Target) -> None:
        key = (person, kind, target.device, target.version)
        with self._db:
            self._db.execute(f"update versions set applied = true where {_ROW}", key)

    def close(self) -> None:
        self._db.close()
