"""Keeps children running until a signal comes, then stops them in order."""

import contextlib
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass

from retoma_cli.local.child import Child

SETUP_ERROR = 2  # The exit code of a service that needs the operator.
FIRST_PAUSE, LONGEST_PAUSE = 0.2, 30.0


def say(text: str) -> None:
    # The terminal may be gone, and the children must still be stopped.
    with contextlib.suppress(OSError):
        print(text, flush=True)


@dataclass
class Watched:
    child: Child
    ready: bool = True
    started_at: float = 0
    restart_at: float | None = None
    pause: float = FIRST_PAUSE

    def check(self, now: float) -> None:
        child = self.child
        if self.restart_at is not None:
            if now >= self.restart_at:
                self.restart_at, self.started_at = None, now
                child.start()
        elif child.running:
            if not self.ready and child.is_ready():
                self.ready = True
                say(f"{child.name} is back.")
        elif child.exit_code == SETUP_ERROR and not self.ready:
            raise child.failure("could not start")
        else:
            steady = now - self.started_at > LONGEST_PAUSE
            self.pause = FIRST_PAUSE if steady else min(self.pause * 2, LONGEST_PAUSE)
            self.ready, self.restart_at = False, now + self.pause
            say(f"{child.name} ended ({child.exit_code}); restarting in {self.pause:g} s. See {child.log}")


class Supervisor:
    """Takes over the signals. While `starting`, one raises KeyboardInterrupt, to cut short any wait."""

    def __init__(self) -> None:
        self.starting = True
        self._stopping = self._hurry = False
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it is.
            signal.signal(signal.SIGHUP, self._on_signal)

    def watch(self, children: Sequence[Child]) -> None:
        self.starting = False
        watched = [Watched(child) for child in children]
        while not self._stopping:
            for each in watched:
                each.check(time.monotonic())
            time.sleep(0.1)

    def stop(self, children: Sequence[Child], grace: float) -> None:
        """Kills those that are left after `grace` seconds, or after one more Ctrl-C."""
        self.starting, self._stopping, self._hurry = False, True, False
        for child in children:
            child.terminate()
        deadline = time.monotonic() + grace
        while any(child.running for child in children) and not self._hurry and time.monotonic() < deadline:
            time.sleep(0.02)
        for child in children:
            child.kill()

    def _on_signal(self, number: int, _: object) -> None:
        self._hurry = self._stopping and number == signal.SIGINT
        self._stopping = True
        if self.starting:
            self.starting = False
            raise KeyboardInterrupt
