"""A `retoma dev` for the demo to play on, reached only as a user would reach it."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import httpx
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from retoma_cli.local.folder import ENV
from retoma_cli.local.service import RETOMA

PATIENCE = 60

Found = TypeVar("Found")


class Untrue(Exception):
    """A claim of the demo does not hold."""


def claim(text: str, holds: object) -> None:
    if not holds:
        raise Untrue(text)
    print(f"  ok  {text}", flush=True)


def eventually(condition: Callable[[], Found]) -> Found:
    """The first true value of `condition`, or its last one if patience runs out."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


class Api:
    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        self.http = httpx.Client(base_url=url, headers=headers, timeout=30, trust_env=False)

    def get(self, path: str) -> Any:
        return self.http.get(path).raise_for_status().json()

    def send(self, method: str, path: str, body: object = None) -> None:
        self.http.request(method, path, json=body).raise_for_status()


class Stage:
    def __init__(self, folder: Path, settings: Mapping[str, str]) -> None:
        self.folder, self._settings = folder, settings
        self.api = Api(
            f"{settings['RETOMA_URL']}/v1", {"Authorization": f"Bearer {settings['RETOMA_API_KEY']}"}
        )
        self.sefaz = Api(settings["RETOMA_SEFAZ_SIMULATOR_URL"])
        self.gateway = Api(settings["RETOMA_GATEWAY_SIMULATOR_URL"])

    def retoma(self, *arguments: str) -> None:
        subprocess.run(
            [*RETOMA, *arguments], env=_environment(self._settings), check=True, stdout=subprocess.DEVNULL
        )

    def notifications(self) -> list[Any]:
        """All so far, without repeats."""
        config = {
            "bootstrap.servers": self._settings["RETOMA_KAFKA"],
            "group.id": "demo",
            "enable.partition.eof": True,
        }
        told = {}
        with contextlib.closing(Consumer(config)) as consumer:
            consumer.assign([TopicPartition("retoma.notifications", 0, OFFSET_BEGINNING)])
            while (record := consumer.poll(PATIENCE)) and not record.error():
                notification = json.loads(record.value() or b"")
                told[notification["id"]] = notification
        return list(told.values())


@contextlib.contextmanager
def stage(folder: Path, timers: Mapping[str, str]) -> Iterator[Stage]:
    env_file = folder / "data" / ENV
    command = [*RETOMA, "dev", "--data", str(env_file.parent), "--port", "0"]
    with subprocess.Popen(command, env=_environment(timers), stdout=subprocess.DEVNULL) as dev:
        try:
            while not env_file.exists():
                if dev.poll() is not None:
                    raise Untrue("`retoma dev` starts")
                time.sleep(0.05)
            yield Stage(folder, dict(line.split("=", 1) for line in env_file.read_text().splitlines()))
        finally:
            dev.terminate()


def _environment(settings: Mapping[str, str]) -> dict[str, str]:
    """Without the user's own Retoma settings, which would change the story."""
    return {name: value for name, value in os.environ.items() if not name.upper().startswith("RETOMA_")} | {
        **settings
    }
