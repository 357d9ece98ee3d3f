import pytest

from retoma_pendency.errors import built_in
from tests.harness import until

HANDLER = {"RETOMA_PENDENCY_ERROR_HANDLER": "tests.pendencies.handler:handle"}


@pytest.fixture(scope="module")
def d(deploy_for_module):
    env = HANDLER | {"RETOMA_PENDENCY_MIN_AGE": 3600}
    return deploy_for_module("reception", "pendency", env=env)


def test_a_users_handler_adds_its_data_and_instructions_and_decides(d, site_in):
    site = site_in(d).connect()
    site.tell("fail", "lens_dirty", "Smudge")
    site.enrol()

    pendency = site.pendency(gave_up=True, retries=0)
    assert (pendency["instructions"], pendency["data"]) == (f"Clean {site.devices[0]}.", {"said": "Smudge"})


def test_a_handler_that_raises_hangs_or_answers_badly_leaves_it_to_the_built_in_one(d, site_in):
    codes = ["raise", "hang", "nonsense", "deep", "huge", "no_face"]
    site = site_in(d, len(codes) + 1).connect()
    for device, code in zip(site.devices, codes, strict=False):
        site.tell("fail", code, "Test Person", devices=[device])
    site.enrol()

    site.pendency(gave_up=True)
    until(lambda: not d.sql("select from pendencies where unhandled"))
    assert [(p["error"]["code"], p["gave_up"], p["instructions"]) for p in site.pendencies()] == [
        (code, code == "no_face", built_in(code).instructions) for code in codes
    ]
    assert "SystemExit" in d.children[1].output()
    assert "Test Person" not in d.children[1].output()


def test_an_error_whose_handler_was_running_at_a_kill_is_handled_after_it(deploy, site_in):
    d = deploy("reception", env={"RETOMA_INSTANCE_ID": "one"})
    hanging = d.start("pendency", HANDLER | {"RETOMA_PENDENCY_HANDLER_TIMEOUT": 3600})
    site = site_in(d).connect()
    site.tell("fail", "hang")
    site.enrol()
    assert site.pendency(error={"code": "hang", "message": "Told to fail."})["instructions"]

    hanging.kill()
    assert not site.events("ErrorHandled")
    d.start("pendency")
    until(lambda: site.events("ErrorHandled"))
