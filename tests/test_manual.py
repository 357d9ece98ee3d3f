"""The READMEs' and the tutorial's code runs as written, and the manual's links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from retoma_simulators.sefaz import invoices
from tests.cli.dev_run import DevRun
from tests.cli.wheel import install_wheel
from tests.harness import ROOT, clean_environment, until

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/**/*.md")])


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def save_modules(page, folder):
    for language, code in blocks(page):
        if language == "python":
            (folder / re.match(r"# (\S+)", code)[1]).write_text(code)


def shell(commands, folder):
    env = clean_environment() | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    ran = subprocess.run(["bash", "-ec", commands], cwd=folder, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def prints(commands, folder, expected):
    assert expected in shell(commands, folder)
    return True


def test_an_installed_wheel_gives_the_result_that_the_readme_shows(tmp_path):
    programs, folder = install_wheel(tmp_path), tmp_path / "my shop"
    folder.mkdir()
    save_modules("README.md", folder)
    (call,) = [code for _, code in blocks("README.md") if "curl" in code]
    with DevRun(folder, "--app", "orders", program=[programs / "retoma"]) as dev:
        dev.wait_ready()
        assert dev.child("processor").cmdline()[0] == str(programs / "python")
        result = re.search(r'"result":(".*?")', shell(call, folder))[1]
    assert f'`"result": {result}`' in (ROOT / "README.md").read_text()


def test_each_command_of_the_tutorial_prints_what_it_says(tmp_path):
    save_modules("docs/tutorial.md", tmp_path)
    start, *steps = [code for language, code in blocks("docs/tutorial.md") if language != "python"]
    assert len(steps) == 8
    with DevRun(tmp_path, *start.split()[2:]) as dev:
        dev.wait_ready()
        for commands, expected in zip(steps[::2], steps[1::2], strict=True):
            until(partial(prints, commands, tmp_path, expected.strip()))


def test_the_portuguese_readme_issues_an_invoice_and_shows_the_key(tmp_path):
    _, both, show_key = (code for _, code in blocks("README.pt-BR.md"))
    start, submit = both.replace(".venv/bin/", "").splitlines()
    (tmp_path / "notas").mkdir()
    (tmp_path / "notas/nota.xml").write_bytes(invoices.invoice(1))
    with DevRun(tmp_path, *shlex.split(start, comments=True)[2:]) as dev:
        dev.wait_ready()
        shell(submit, tmp_path)
        assert dev.call("GET", f"/v1/nfe/{invoices.access_key(1)}").status_code == 200
        assert shell(show_key, tmp_path).strip() == dev.env["RETOMA_API_KEY"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}, path


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text())
    assert set(listed) == {page.name for page in (ROOT / "docs").glob("*.md")}
