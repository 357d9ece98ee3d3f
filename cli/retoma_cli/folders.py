"""The files that a folder given on the command line stands for."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn


def visible_files(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> NoReturn:
        raise error  # By default a folder that cannot be read is skipped in silence.

    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        # A link to a folder may loop, so it is not followed. It is counted among what was left out.
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in names + links if not name.startswith("."))
