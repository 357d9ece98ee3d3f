import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.cli.dev_run import DevRun
from tests.harness import ROOT

WHERE = "import retoma, retoma_cli; print(retoma.__file__); print(retoma_cli.__file__)"


def test_an_installed_wheel_serves_a_process_type_from_another_folder(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    install = ["--python", python, "install", "--no-index", "--no-deps", "--quiet", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    # Lends it our libraries. The .pth files among them, which lead to the source tree, are not followed.
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    places = subprocess.check_output([python, "-c", WHERE], cwd=tmp_path, text=True).splitlines()
    assert [Path(place).parents[1] for place in places] == [packages] * 2

    with DevRun(tmp_path / "shop", "--app", "greetings", program=[home / "bin/retoma"]) as dev:
        dev.wait_ready()
        assert dev.child("processor").cmdline()[0] == str(python)
        assert dev.greet("Test Person")["result"] == "Hello, Test Person"
