"""What each row asks for, or why it cannot be trusted."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from retoma_cli.roster.photos import BadRow, Photos
from retoma_cli.roster.sheet import Row, Sheet

MAX_NAME = 256
ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
ID_RULE = "1 to 64 letters without accents, digits, dots, hyphens or underscores"
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+E\+?|E\+)[0-9]+", re.IGNORECASE)
_FORMATTED = re.compile(r"[0-9]+[.,]0+|[0-9]{1,3}([., ][0-9]{3})+([.,]0+)?")
# Such as #N/D, #REF! and #NOME?, from a formula that failed.
_FORMULA_ERROR = re.compile(r"#[A-ZÚ/0]+[!?]?")


@dataclass
class Entry:
    line: int
    id: str
    name: str
    photo: Path | None = None
    devices: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    error: str | None = None


def read_entries(sheet: Sheet, photos: Photos, devices: Sequence[str], groups: Sequence[str]) -> list[Entry]:
    """`devices` and `groups` are added to those of each row. A row that is there twice counts once."""
    entries: dict[Hashable, Entry] = {}
    for row in sheet.rows:
        entry = Entry(row.line, row.cells.get("id", ""), row.cells.get("name", ""))
        try:
            if row.fault:
                raise BadRow(row.fault)
            _check_name(entry.name)
            entry.photo = _photo(entry.id, row.cells.get("photo", ""), photos)
            entry.devices = _ids(row, "devices", devices, sheet.delimiter)
            entry.groups = _ids(row, "groups", groups, sheet.delimiter)
            if not entry.devices and not entry.groups:
                raise BadRow("it names no device or group, which would remove the person from every door")
        except BadRow as error:
            entry.error = str(error)
        same = row.line if entry.error else (entry.id, entry.name, entry.photo, entry.devices, entry.groups)
        entries.setdefault(same, entry)
    found = list(entries.values())
    for entry, other in _clashes(found, lambda entry: entry.id):
        entry.error = entry.error or f"line {other.line} has the same id: keep one row for each person"
    for entry, other in _clashes(found, lambda entry: entry.photo):
        entry.error = (
            entry.error or f"line {other.line} has the same photo, so a door could take one for the other"
        )
    return found


def _photo(id: str, cell: str, photos: Photos) -> Path:
    if not id:
        raise BadRow("the id is empty")
    if _ROUNDED.fullmatch(id):
        raise BadRow(
            f"the id {id} is a number that the spreadsheet has rounded: "
            "format the column as text, and enter the ids again"
        )
    formatted = BadRow(
        f"the id {id} looks like a number that the spreadsheet has formatted: format the column as text "
        "(or, if the id is right, name the photo after it)"
    )
    if not ID.fullmatch(id):
        raise formatted if _FORMATTED.fullmatch(id) else BadRow(f"an id has {ID_RULE}")
    try:
        photo = photos.find(id, cell)
    except BadRow:
        if _FORMATTED.fullmatch(id) and not cell:
            raise formatted from None
        raise
    if _FORMATTED.fullmatch(id) and photo.stem != id:
        raise formatted
    return photo


def _check_name(name: str) -> None:
    if not name:
        raise BadRow("the name is empty")
    if len(name) > MAX_NAME:
        raise BadRow(f"the name has more than {MAX_NAME} characters")
    if _FORMULA_ERROR.fullmatch(name):
        raise BadRow(f"the name is {name}, from a formula that failed")
    if re.search("[\x00-\x1f\x7f-\x9f\ufffd]", name):
        raise BadRow("the name has a damaged character: check the file, and --encoding")


def _ids(row: Row, column: str, more: Sequence[str], delimiter: str) -> tuple[str, ...]:
    cell = row.cells.get(column, "")
    # Where the comma is the decimal mark, "101,110" is saved as "101,11", which is another door.
    if delimiter != "," and re.fullmatch("[0-9]+,[0-9]+", cell):
        raise BadRow(
            f"the spreadsheet may have taken the {column} {cell} for a number: put a space between them"
        )
    ids = re.findall(r"[^\s,;|]+", cell)
    for id in ids:
        if not ID.fullmatch(id):
            raise BadRow(f"{id!r}, in {column}, is not an id, which has {ID_RULE}")
    return tuple(sorted({*ids, *more}))


def _clashes(entries: list[Entry], by: Callable[[Entry], Hashable]) -> Iterator[tuple[Entry, Entry]]:
    """Each entry that shares a value, with another that has it. None of them can be told to be right."""
    sharing = defaultdict(list)
    for entry in entries:
        if value := by(entry):
            sharing[value].append(entry)
    for first, *others in sharing.values():
        if others:
            yield first, others[0]
            yield from ((other, first) for other in others)
