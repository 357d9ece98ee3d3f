import os
import signal
import sys

import pytest

from retoma.errors import SetupError
from retoma_cli.local.child import Child
from retoma_cli.local.ports import Ports
from retoma_cli.local.supervisor import Watched
from tests.harness import until

SUPERVISE_A_STUBBORN_CHILD = """
from pathlib import Path
from retoma_cli.local.child import Child
from retoma_cli.local.supervisor import Supervisor

supervisor = Supervisor()
script = "trap 'echo asked' TERM; echo up; while :; do sleep 0.1; done"
child = Child("stubborn", ["sh", "-c", script], Path("child.log"))
child.start()
supervisor.starting = False
print("watching", flush=True)
supervisor.watch([child])
supervisor.stop([child], 3600)
print("code", child.exit_code)
"""


def test_the_pause_doubles_while_a_child_keeps_dying_and_resets_once_it_lasts(tmp_path):
    child = Child("frail", ["false"], tmp_path / "log")
    watched, now, pauses = Watched(child), 1000, []
    child.start()
    for lifetime in [0] * 9 + [31]:
        child.wait()
        watched.check(now + lifetime)
        pauses.append(watched.pause)
        dead = child.pid
        watched.check(watched.restart_at - 0.01)
        assert child.pid == dead
        watched.check(now := watched.restart_at)
        assert child.pid != dead
    child.kill()
    assert pauses == [0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 0.2]


def test_a_restarted_service_that_cannot_start_ends_the_run(tmp_path):
    child = Child("service", ["sh", "-c", "echo no such module; exit 2"], tmp_path / "log")
    watched = Watched(child)
    child.start()
    child.wait()
    watched.check(1000)
    watched.check(1001)
    child.wait()
    with pytest.raises(SetupError, match="no such module"):
        watched.check(1002)
    child.kill()


def test_a_second_ctrl_c_does_not_wait_for_a_child(tmp_path):
    command, log = [sys.executable, "-c", SUPERVISE_A_STUBBORN_CHILD], tmp_path / "child.log"
    parent = Child("supervisor", command, tmp_path / "log", cwd=tmp_path)
    parent.start()
    try:
        until(lambda: "watching" in parent.output() and "up" in log.read_text())
        os.kill(parent.pid, signal.SIGINT)
        until(lambda: "asked" in log.read_text())
        assert parent.running
        os.kill(parent.pid, signal.SIGINT)
        assert parent.wait() == 0
        assert "code -9" in parent.output()
    finally:
        parent.kill()


def test_a_chosen_port_is_nobody_elses_even_before_its_server_listens():
    ours, theirs = Ports(), Ports()
    port = ours.choose()
    assert theirs.choose(port) != port
    ours.release()
    assert theirs.choose(port) == port
    theirs.release()
