"""Finding each person's photo. Only files under the folder are ever read, whatever a cell says."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

from retoma_cli.folders import visible_files

SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".heic", ".heif"})


class BadRow(Exception):
    pass


class Photos:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._by_name = defaultdict[str, list[Path]](list)
        self._by_number = defaultdict[str, list[Path]](list)
        for file in sorted(visible_files(folder)):
            self._by_name[_plain(_as_utf8(file.relative_to(folder).as_posix()))].append(file)
            if file.suffix.lower() in SUFFIXES:
                self._by_name[_plain(_as_utf8(file.stem))].append(file)
                if file.stem.isdecimal():
                    self._by_number[file.stem.lstrip("0")].append(file)

    def find(self, id: str, cell: str) -> Path:
        """The file that the cell names, or with an empty cell the one that is named after the id."""
        name = PurePosixPath(cell.replace("\\", "/")).as_posix() if cell else id
        found = self._by_name.get(_plain(name), [])
        # Windows and spreadsheets ignore case, so it counts only where it tells two files apart.
        found = [file for file in found if name in (file.stem, file.name)] or found
        if len(found) > 1:
            names = " and ".join(str(file.relative_to(self._folder)) for file in found[:2])
            raise BadRow(f"both {names} could be the photo: remove one, or name it in the column photo")
        for file in found or ([] if cell else self._by_number.get(id.lstrip("0"), [])):
            if id.isdecimal() and len(file.stem) > len(id) and file.stem == id.zfill(len(file.stem)):
                raise BadRow(lost_zeros(id, f"its photo is {file.name}"))
        if not found:
            wanted = repr(cell) if cell else f"named {id} (.jpg, .png, .webp or .heic)"
            raise BadRow(f"there is no photo {wanted} in {self._folder}")
        return found[0]


def lost_zeros(id: str, evidence: str) -> str:
    return (
        f"the id {id} seems to have lost its leading zeros, as {evidence}: "
        "format the column as text, and enter the ids again"
    )


def _as_utf8(name: str) -> str:
    """Whatever the locale, which under cron may be ASCII."""
    return os.fsencode(name).decode(errors="replace")


def _plain(name: str) -> str:
    """macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()
