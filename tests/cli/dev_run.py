"""`retoma dev` as a user runs it."""

import contextlib
import shutil
from pathlib import Path

import httpx
import psutil

from retoma_cli.local.child import Child
from retoma_cli.local.service import RETOMA
from tests.harness import clean_environment


class DevRun(Child):
    """Runs in `folder`, where it finds the module `greetings` and keeps its data."""

    def __init__(self, folder, *options, env=None, program=RETOMA):
        folder.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("greetings.py"), folder)
        self.folder, self.data = folder, folder / ".retoma"
        env = clean_environment() | (env or {})
        super().__init__("retoma dev", [*program, "dev", *options], folder / "output", env, cwd=folder)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.output())
        shutil.rmtree(self.data / "postgres", ignore_errors=True)

    def is_ready(self):
        return self.running and "ready" in self.output() and (self.data / "env").exists()

    @property
    def env(self):
        return dict(line.split("=", 1) for line in (self.data / "env").read_text().splitlines())

    def call(self, method, path, **request):
        env = self.env
        headers = {"Authorization": f"Bearer {env['RETOMA_API_KEY']}", "Prefer": "wait=60"}
        url = env["RETOMA_URL"] + path
        return httpx.request(method, url, headers=headers, timeout=90, trust_env=False, **request)

    def greet(self, name):
        return self.call("POST", "/v1/submit/greeting", json={"name": name}).json()

    def family(self):
        """Whatever writes to its logs, which finds orphans too."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{process.pid}/fd/1").readlink().is_relative_to(self.data):
                    found.append(process)
        return found

    def child(self, word):
        """The child whose command line has this word."""
        everyone = psutil.process_iter(["ppid", "cmdline"], ad_value=[])
        (found,) = [
            each for each in everyone if each.info["ppid"] == self.pid and word in each.info["cmdline"]
        ]
        return found
