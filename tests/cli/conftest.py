import json
import os
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from retoma_cli.main import app


@pytest.fixture
def invoke(monkeypatch, tmp_path):
    """Runs a command in this OS process, which saves its start-up. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.upper().startswith("RETOMA_")]:
        monkeypatch.delenv(name)

    def invoke(*arguments, env=None):
        done = CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)
        objects = [json.loads(line) for line in done.stdout.splitlines()] if "--json" in arguments else None
        return SimpleNamespace(code=done.exit_code, out=done.stdout, err=done.stderr, json=objects)

    return invoke
