"""A private PostgreSQL, from the system's binaries."""

import asyncio
import os
import shutil
import signal
from pathlib import Path
from typing import Any

import asyncpg

from retoma_cli.local.child import Child
from retoma_cli.local.folder import DataFolder, write_private
from retoma_cli.local.ports import LOOPBACK
from retoma_cli.local.system import Account, find_program

SETTINGS = {
    "listen_addresses": LOOPBACK,
    # TCP alone: a socket's path may be no longer than 107 bytes.
    "unix_socket_directories": "",
    "fsync": "on",
    "jit": "off",
    "max_connections": "200",
    "shared_buffers": "512MB",
    "max_wal_size": "4GB",
    "checkpoint_timeout": "15min",
}


class Postgres(Child):
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.
    orphan_signal = signal.SIGQUIT  # As quick as SIGKILL, and frees the shared memory.

    def __init__(self, folder: DataFolder) -> None:
        self.port = folder.port("postgres")
        self._password = folder.secret("postgres")
        self._home = folder.path / "postgres"
        self._programs = self._find_programs()
        self._account = Account("postgres")
        self._home.mkdir(mode=0o700, exist_ok=True)
        self._account.give(self._home)
        # PostgreSQL insists on an absolute path, and under root its user may not pass through the
        # folders above ours. An inherited descriptor leads straight there, and grants nothing else.
        self._descriptor = os.open(self._home, os.O_RDONLY)
        self._way_in = f"/proc/self/fd/{self._descriptor}" if self._account.popen_options else self._home
        # No PG* variable of the user's may redirect it.
        self._how: dict[str, Any] = {"env": {"LC_ALL": "C"}, "cwd": "/", "pass_fds": [self._descriptor]}
        self._how |= self._account.popen_options
        command = [str(self._programs / "postgres"), "-D", f"{self._way_in}/data", "-p", str(self.port)]
        command += [f"--{name}={value}" for name, value in SETTINGS.items()]
        super().__init__("PostgreSQL", command, folder.log("postgres"), **self._how)

    def url(self, database: str) -> str:
        return f"postgresql://retoma:{self._password}@{LOOPBACK}:{self.port}/{database}?sslmode=disable"

    def start(self) -> None:
        if not (self._home / "data").exists():
            self.initialise()
        super().start()

    def is_ready(self) -> bool:
        """Reads the status line of the lock file, as pg_ctl does."""
        try:
            lines = (self._home / "data/postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return self.running and len(lines) > 7 and lines[0] == str(self.pid) and lines[7].strip() == "ready"

    def create_database(self, name: str) -> None:
        try:
            create_database(self.url("postgres"), name)
        except asyncpg.PostgresError as error:
            raise self.failure(f"did not give us a database: {error}") from None

    def close(self) -> None:
        os.close(self._descriptor)

    def _find_programs(self) -> Path:
        """The version that wrote our data if it is installed, and otherwise the newest."""
        installed = list(Path("/usr/lib/postgresql").glob("*/bin"))
        written_by = self._home / "data/PG_VERSION"
        wanted = written_by.read_text().strip() if written_by.exists() else None
        installed.sort(key=lambda path: (path.parent.name == wanted, float(path.parent.name)), reverse=True)
        return find_program("initdb", "postgresql", installed).parent

    def initialise(self) -> None:
        # Made under another name, so that an interrupted first start leaves no half-made cluster.
        draft, password = self._home / "draft", self._home / "password"
        shutil.rmtree(draft, ignore_errors=True)
        write_private(password, self._password)
        self._account.give(password)
        command = [
            str(self._programs / "initdb"),
            f"--pgdata={self._way_in}/draft",
            f"--pwfile={self._way_in}/password",
            "--username=retoma",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
        ]
        Child("initdb", command, self.log, **self._how).run()
        password.unlink()
        draft.rename(self._home / "data")


def create_database(url: str, name: str) -> None:
    """One that exists is left as it is."""

    async def create() -> None:
        connection = await asyncpg.connect(url)
        try:
            if not await connection.fetchval("select true from pg_database where datname = $1", name):
                statement = "select format('create database %I', $1::text)"
                await connection.execute(await connection.fetchval(statement, name))
        finally:
            await connection.close()

    asyncio.run(create())
