"""A CSV file as rows of named cells, however a spreadsheet saved it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from retoma.errors import SetupError

LARGEST_FILE = 32 * 2**20
DELIMITERS = ",;\t|"
# Lines that may come before the header, such as a title or Excel's "sep=;".
PREAMBLE = 20
HEADINGS = {
    "id": ("id", "personid", "matricula", "codigo"),
    "name": ("name", "fullname", "nome", "nomecompleto"),
    "photo": ("photo", "foto"),
    "devices": ("devices", "device", "dispositivos", "dispositivo", "terminais", "terminal"),
    "groups": ("groups", "group", "grupos", "grupo"),
}
_COLUMNS = {heading: column for column, headings in HEADINGS.items() for heading in headings}
# How other programs make Excel keep the zeros of "00123".
_AS_TEXT = re.compile(r'="(.*)"')


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    # Why its cells cannot be trusted.
    fault: str | None


class Sheet(NamedTuple):
    delimiter: str
    columns: set[str]
    ignored: list[str]
    rows: list[Row]


def read_sheet(file: Path, encoding: str) -> Sheet:
    lines = io.StringIO(_text(file, encoding), newline="").readlines()
    start, delimiter, headings = _find_header(file, lines)
    columns = list(map(_column, headings))
    for column in HEADINGS:
        if len(same := [heading for heading in headings if _column(heading) == column]) > 1:
            raise SetupError(
                f"{file}: the columns {same[0]!r} and {same[1]!r} both give the {column}. Rename one."
            )
    rows = []
    for line, cells in _records(file, lines, start + 1, delimiter):
        named = {column: _tidy(cell) for column, cell in zip(columns, cells, strict=False) if column}
        # Blank rows, and the header again, as in a report of several pages.
        if not any(map(_tidy, cells)) or all(_column(named.get(c, "")) == c for c in ("id", "name")):
            continue
        rows.append(Row(line, named, _fault(cells, headings, delimiter)))
    ignored = [_tidy(heading) for heading in headings if _tidy(heading) and not _column(heading)]
    return Sheet(delimiter, set(filter(None, columns)), ignored, rows)


def _text(file: Path, encoding: str) -> str:
    if file.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise SetupError(f'{file} is a workbook. Save it as "CSV UTF-8", and import that.')
    with file.open("rb") as source:
        content = source.read(LARGEST_FILE + 1)
    if len(content) > LARGEST_FILE:
        raise SetupError(f"{file} is larger than {LARGEST_FILE >> 20} MB. Split it.")
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise SetupError(f"--encoding: {encoding!r} is not the name of a text encoding.") from None
    except UnicodeDecodeError as error:
        line = len(content[: error.start + 1].splitlines())
        raise SetupError(
            f'{file}, line {line}, is not {encoding}. For Excel\'s plain "CSV", add --encoding windows-1252; '
            'for its "Unicode text", --encoding utf-16. Or save the file as "CSV UTF-8".'
        ) from None


def _find_header(file: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header settles the delimiter: only the right one gives both an id and a name."""
    for number, line in enumerate(islice(lines, PREAMBLE + 1)):
        for delimiter in DELIMITERS:
            headings = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            )
            if {"id", "name"} <= set(map(_column, headings)):
                return number, delimiter, headings
    raise SetupError(
        f"{file} has no header with the columns id and name (or matrícula and nome), "
        "such as: id,name,photo,groups"
    )


def _records(file: Path, lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the line that it begins on."""
    reader, line = (
        csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True),
        start + 1,
    )
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise SetupError(
            f"{file}, line {line}: a quote is not closed, or is out of place ({error})."
        ) from None


def _fault(cells: list[str], headings: list[str], delimiter: str) -> str | None:
    width = max(place for place, heading in enumerate(headings, 1) if _tidy(heading))
    if any(map(_tidy, cells[width:])):
        return f"it has more cells than the header: put quotes around a value that holds {delimiter!r}"
    for heading, cell in zip(headings, cells, strict=False):
        if _column(heading) and delimiter in cell and len(cell.strip().splitlines()) > 1:
            return f"its {_column(heading)} runs on into the next rows: a quote is not closed"
    return None


def _column(heading: str) -> str | None:
    return _COLUMNS.get(re.sub("[^a-z0-9]", "", unicodedata.normalize("NFKD", heading).lower()))


def _tidy(cell: str) -> str:
    """Without what cannot be seen in a spreadsheet, and with each accent in one form."""
    text = " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", cell)).split())
    return formula[1] if (formula := _AS_TEXT.fullmatch(text)) else text
