"""The system's own server programs, and the account that runs them."""

import os
import pwd
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from retoma.errors import SetupError


def find_program(name: str, package: str, first: Iterable[Path] = ()) -> Path:
    # Only root has the sbin folders on its PATH.
    folders = [*map(str, first), *os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"]
    found = shutil.which(name, path=os.pathsep.join(folders))
    if not found:
        sudo = "sudo " if os.geteuid() else ""
        raise SetupError(
            f"The program {name} is not installed. On Debian or Ubuntu: {sudo}apt-get install {package}"
        )
    return Path(found).resolve()


class Account:
    """Who runs a server: we do, unless we are root. Then the package's own user does, or `nobody`."""

    def __init__(self, name: str) -> None:
        self.popen_options: dict[str, Any] = {}
        if os.geteuid() == 0:
            users = {user.pw_name: user for user in pwd.getpwall()}
            user = users.get(name) or users.get("nobody")
            if not user:
                raise SetupError(f"{name} must not run as root, and there is no user {name} or nobody.")
            self.popen_options = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    def give(self, path: Path) -> None:
        if not self.popen_options:
            return
        try:
            os.chown(path, self.popen_options["user"], self.popen_options["group"], follow_symlinks=False)
        except OSError as error:
            raise SetupError(
                f"The servers must not run as root, and {path} cannot be given to another user "
                f"({error.strerror}). Run as an ordinary user, or give --data a folder on a local disk."
            ) from None
