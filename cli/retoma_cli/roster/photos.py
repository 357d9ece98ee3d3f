"""Finding each person's photo. Only files under the folder are ever read, whatever a cell says."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path, PureWindowsPath

SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".heic", ".heif"})


class BadRow(Exception):
    pass


class Photos:
    """One folder. Those below it are entered only where a cell says so, lest a stray 17.jpg open a door."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._below = folder, dict[Path, Photos]()
        self._by_name = defaultdict[str, list[Path]](list)
        self._by_number = defaultdict[str, list[Path]](list)
        for path in sorted(folder.iterdir()):
            if path.suffix.lower() in SUFFIXES:
                self._by_name[_plain(path.stem)].append(path)
                self._by_name[_plain(path.name)].append(path)
                if path.stem.isdecimal():
                    self._by_number[path.stem.lstrip("0")].append(path)
            elif path.is_dir():
                self._by_name[_plain(path.name) + "/"].append(path)

    def find(self, id: str, cell: str) -> Path:
        """The file that the cell names, or with an empty cell the one that is named after the id."""
        # Such a path takes either kind of slash.
        found = self._matches(*(PureWindowsPath(cell).parts or [id]))
        if len(found) > 1:
            names = " and ".join(str(file.relative_to(self._folder)) for file in found[:2])
            raise BadRow(f"both {names} could be the photo: remove one, or name it in the column photo")
        for file in found or ([] if cell else self._by_number.get(id.lstrip("0"), [])):
            if id.isdecimal() and len(file.stem) > len(id) and file.stem == id.zfill(len(file.stem)):
                raise BadRow(lost_zeros(id, f"its photo is {file.name}"))
        if not found:
            wanted = repr(cell) if cell else f"named {id}"
            raise BadRow(f"there is no photo {wanted} (JPEG, PNG, WebP or HEIC) in {self._folder}{os.sep}")
        return found[0]

    def _matches(self, name: str, *rest: str) -> list[Path]:
        found = self._by_name.get(_fold(name) + ("/" if rest else ""), [])
        # Windows and spreadsheets ignore case, so it counts only where it tells two files apart.
        found = [path for path in found if name in (path.stem, path.name)] or found
        if not rest:
            return found
        self._below |= {folder: Photos(folder) for folder in found if folder not in self._below}
        return [file for folder in found for file in self._below[folder]._matches(*rest)]


def lost_zeros(id: str, evidence: str) -> str:
    return (
        f"the id {id} seems to have lost its leading zeros, as {evidence}: "
        "format the column as text, and enter the ids again"
    )


def _plain(file_name: str) -> str:
    """Read as UTF-8 whatever the locale, which under cron may be ASCII."""
    return _fold(os.fsencode(file_name).decode(errors="replace"))


def _fold(name: str) -> str:
    """macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()
