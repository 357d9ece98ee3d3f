"""The search box. It takes an invoice's number, a name, a name with a door, or the whole question."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from retoma_reception.console.api import Api

SHOWN = 20
_NUMBERED_ID = re.compile(r"(?=.*[0-9])[A-Za-z0-9._-]{1,64}")
DOCUMENT_WORDS = {"invoice", "nota", "fiscal", "nf", "nfe", "nf-e", "nfse", "nfs-e", "process", "processo"}
DOOR_WORDS = {"door", "device", "terminal", "porta", "dispositivo", "catraca"}
QUESTION_WORDS = {
    *("where", "is", "the", "number", "why", "can't", "cannot", "get", "through", "open", "at", "on"),
    *("where's", "cant", "can", "not", "enter", "pass", "no."),
    *("onde", "está", "esta", "cadê", "a", "o", "número", "nº", "por", "que", "não", "nao", "consegue"),
    *("passa", "passar", "abre", "abrir", "entra", "entrar", "na", "no", "pela", "pelo"),
    *("n°", "n.", "numero", "cade", "porque", "pode"),
}


@dataclass
class Found:
    processes: list[Any] = field(default_factory=list)
    # The spelling that found the processes.
    spelling: str = ""
    people: list[Any] = field(default_factory=list)
    # With `people`, the doors that they were asked about; without, results in their own right.
    devices: list[Any] = field(default_factory=list)
    gateways: list[str] = field(default_factory=list)


async def search(api: Api, text: str) -> Found:
    """Looks for the text as it is, and only then for what a question holds."""
    devices = await api.every("/devices")
    found = Found(
        devices=[device for device in devices if _plain(device["id"]) == _plain(text)],
        gateways=sorted({d["gateway"] for d in devices if _plain(d["gateway"]) == _plain(text)}),
    )
    await _look_up(api, found, text, text)
    if found.processes or found.people or found.devices or found.gateways:
        return found
    words = text.replace("\u2019", "'").replace("?", " ").replace(",", " ").replace("#", " ").split()
    about_document = any(word.lower() in DOCUMENT_WORDS for word in words)
    if not about_document:
        found.devices, words = named_devices(words, devices)
    rest = " ".join(w for w in words if w.lower() not in DOCUMENT_WORDS | DOOR_WORDS | QUESTION_WORDS)
    if rest != text:
        await _look_up(api, found, "" if found.devices else rest, "" if about_document else rest)
    # The device alone would look like an answer about someone who was not found.
    return Found() if rest and found.devices and not found.people else found


async def _look_up(api: Api, found: Found, label: str, name: str) -> None:
    for spelling in spellings(label):
        found.processes = (await api.get("/processes", q=spelling, limit=SHOWN + 1))["items"]
        if found.processes:
            found.spelling = spelling
            break
    # Whoever types employee-17 does not mean employee-170 too.
    if _NUMBERED_ID.fullmatch(name):
        found.people = (await api.get("/people", id=name))["items"]
    if name and not found.people:
        found.people = (await api.get("/people", q=name, limit=SHOWN + 1))["items"]


def spellings(text: str) -> Iterable[str]:
    """Paper shows an access key in groups, a CNPJ with punctuation and a number with leading zeros."""
    bare = re.sub(r"[\s./-]", "", text) if re.search("[0-9]", text) else text
    return [each for each in dict.fromkeys((text, bare, bare.upper(), bare.lstrip("0"))) if each]


def named_devices(words: Sequence[str], devices: Sequence[Any]) -> tuple[list[Any], list[str]]:
    """The devices that the last words, or else the first, name; and the words that are left."""
    ids = [_plain(device["id"]) for device in devices]
    for size in range(min(len(words), 4), 0, -1):
        for name, rest in ((words[-size:], words[:-size]), (words[:size], words[size:])):
            wanted = _plain(" ".join(name))
            if named := [device for device, plain in zip(devices, ids, strict=True) if plain == wanted]:
                return named, list(rest)
    # "porta 4" may be called door-4, or gate-4.
    if len(words) > 1 and words[-2].lower() in DOOR_WORDS:
        number = _plain(words[-1])
        named = [device for device, plain in zip(devices, ids, strict=True) if plain[-1:] == number]
        return named, list(words[:-2])
    return [], list(words)


def _plain(name: str) -> list[str]:
    """The same for "Door 4" and "door-04"."""
    return [part.lstrip("0") for part in re.findall(r"[0-9]+|[^\W0-9_]+", name.lower())]
