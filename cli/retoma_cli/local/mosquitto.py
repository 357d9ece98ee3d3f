"""A private Mosquitto, from the system's binaries."""

import asyncio
import contextlib
import signal
from pathlib import Path

import psutil

from retoma.mqtt import Connection
from retoma_cli.local.accounts import Accounts
from retoma_cli.local.child import Child
from retoma_cli.local.folder import DataFolder, write_private
from retoma_cli.local.ports import LOOPBACK, is_listening
from retoma_cli.local.system import Account, find_program

HOME = "mosquitto"
# Paths are relative to its working folder, which it reaches whatever the folders above allow.
CONFIGURATION = """\
listener {port} {host}
allow_anonymous false
password_file passwords
acl_file acl
pid_file pid
set_tcp_nodelay true
persistence true
persistence_location ./
autosave_interval 30
# Past this many for one client, it drops messages and tells nobody.
max_queued_messages 100000
"""


class Mosquitto(Child):
    def __init__(self, folder: DataFolder) -> None:
        self.port = folder.port("mosquitto")
        password = folder.secret("mosquitto")
        self.url = f"mqtt://retoma:{password}@{LOOPBACK}:{self.port}"
        home, log, account = folder.path / HOME, folder.log("mosquitto"), Account("mosquitto")
        command = [str(find_program("mosquitto", "mosquitto")), "-c", "mosquitto.conf"]
        super().__init__("Mosquitto", command, log, cwd=home, **account.popen_options)

        home.mkdir(mode=0o700, exist_ok=True)
        write_private(home / "mosquitto.conf", CONFIGURATION.format(port=self.port, host=LOOPBACK))
        self.accounts = accounts_in(folder.path)
        for path in self.accounts:
            path.touch(0o600)
        self.accounts.put("retoma", password, ["readwrite #", "read $SYS/#"])
        for path in (home, home / "mosquitto.conf", *self.accounts):
            account.give(path)

    def is_ready(self) -> bool:
        return self.running and is_listening(self.port)


def accounts_in(data: Path) -> Accounts:
    return Accounts(data / HOME / "passwords", data / HOME / "acl")


def reload_accounts(data: Path) -> None:
    """A broker that is not running reads them when it starts."""
    with contextlib.suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
        broker = psutil.Process(int((data / HOME / "pid").read_text()))
        if broker.name() == "mosquitto":
            broker.send_signal(signal.SIGHUP)


def wait_for_account(url: str) -> None:
    """A reload takes a moment. The account is made even if the broker is too slow to show it."""

    async def log_in() -> None:
        for _ in range(100):
            with contextlib.suppress(OSError):
                async with Connection("", lambda *_: None).opened(url):
                    return
            await asyncio.sleep(0.05)

    asyncio.run(log_in())
