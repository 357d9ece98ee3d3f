"""Stands in for your HR system, with a folder of files: ID.json and ID.jpg for each employee."""

import json
import os
from pathlib import Path
from typing import NamedTuple


class Employee(NamedTuple):
    name: str
    doors: list[str]


def employee(person: str) -> Employee | None:
    path = _folder() / f"{person}.json"
    return Employee(**json.loads(path.read_bytes())) if path.exists() else None


def photo(person: str) -> bytes | None:
    path = _folder() / f"{person}.jpg"
    return path.read_bytes() if path.exists() else None


def welcome(person: str, doors: list[str]) -> None:
    """Safe to repeat, as it writes the same file again."""
    text = f"Your face now opens {', '.join(doors)}.\n"
    (_folder() / f"{person}.welcome.txt").write_text(text, encoding="utf-8")


def _folder() -> Path:
    return Path(os.environ.get("HR_FOLDER", "hr"))
