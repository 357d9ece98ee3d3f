from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import deployments
from tests.console.office import Office
from tests.fiscal.support import Simulator
from tests.harness import program

# Without these, Chromium calls its maker's servers.
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]

deploy_for_package = pytest.fixture(deployments, name="deploy_for_package", scope="package")


@pytest.fixture(scope="package")
def sefaz(tmp_path_factory):
    with closing(Simulator(tmp_path_factory.mktemp("sefaz"))) as simulator:
        simulator.start()
        yield simulator


@pytest.fixture(scope="package")
def office(deploy_for_package, sefaz):
    env = sefaz.env | {"RETOMA_APP": "retoma_fiscal,tests.console.app", "RETOMA_SAMPLE_INTERVAL": 0.5}
    return Office(deploy_for_package("reception", "processor", "contingency", "pendency", env=env))


def launch(playwright):
    chromium = program("chromium", "chromium-browser", "google-chrome")
    return playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", *QUIET])


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield launch(playwright)
