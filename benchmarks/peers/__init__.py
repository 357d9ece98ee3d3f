"""Installs the engines that Retoma is compared with, apart from the project's own environment."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from retoma.errors import SetupError

REQUIREMENTS, PACKAGE = (Path(__file__).with_name(name) for name in ("requirements.txt", "package.json"))
# Other pins, or another Python, get another folder.
_IDENTITY = hashlib.sha256(REQUIREMENTS.read_bytes() + PACKAGE.read_bytes() + sys.version.encode())
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
HOME = _CACHE / "retoma" / f"peers-{_IDENTITY.hexdigest()[:12]}"
PYTHON = HOME / "venv/bin/python"


def install_libraries() -> None:
    _once(
        "libraries",
        [sys.executable, "-m", "venv", "--clear", HOME / "venv"],
        [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", REQUIREMENTS],
    )


def install_restate_server() -> None:
    HOME.mkdir(parents=True, exist_ok=True)
    shutil.copy(PACKAGE, HOME)
    _once("server", ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", HOME])


def restate_server() -> Path:
    """The package keeps the program in a dependency that is named after the platform."""
    return next(HOME.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"))


def _once(what: str, *commands: list[str | Path]) -> None:
    done = HOME / f"{what}.installed"
    if done.exists():
        return
    print(f"Installing the peers' {what} in {HOME}", flush=True)
    try:
        for command in commands:
            subprocess.run(command, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SetupError(
            f"The peers' {what} could not be installed: {error}\n`--engines retoma` needs no peer."
        ) from None
    done.touch()
