"""The onboarding example with no servers: how a process type is tested."""

import json
from datetime import timedelta
from unittest.mock import MagicMock

import pytest

from examples import onboarding as example
from examples.onboarding import notify, onboarding
from retoma import InvalidInput
from retoma.client import Client, Refused
from retoma.testing import Sandbox

PERSON, DOORS = "employee-17", ["door-1", "door-4"]


@pytest.fixture
def sandbox():
    return Sandbox()


@pytest.fixture(autouse=True)
def hr(tmp_path, monkeypatch):
    monkeypatch.setenv("HR_FOLDER", str(tmp_path))
    (tmp_path / f"{PERSON}.json").write_text(json.dumps({"name": "Test Person", "doors": DOORS}))
    (tmp_path / f"{PERSON}.jpg").write_bytes(b"a photo")
    return tmp_path


@pytest.fixture(autouse=True)
def put_template(sandbox, monkeypatch):
    """The step's call to the API enrols the person in the sandbox instead."""
    client = MagicMock(spec=Client)
    client.__enter__.return_value = client
    client.put_template.side_effect = lambda person, kind, devices, **_: sandbox.people.enrol(person, devices)
    monkeypatch.setattr(example, "Client", lambda: client)
    return client.put_template


@pytest.fixture
def run(sandbox):
    return sandbox.submit(onboarding, {"person": PERSON})


def test_the_welcome_waits_for_every_door(sandbox, run, hr):
    run.crash(notify)
    sandbox.run()
    sandbox.people.confirm(PERSON, "door-1")
    sandbox.skip(timedelta(days=2))
    assert (run.state, run.step) == ("waiting", "wait_for_doors")
    assert not list(hr.glob("*.txt"))

    sandbox.people.confirm(PERSON, "door-4")
    sandbox.run()
    assert run.result == DOORS
    assert (hr / f"{PERSON}.welcome.txt").read_text() == "Your face now opens door-1, door-4.\n"


def test_an_employee_with_no_photo_waits_for_one(sandbox, run, hr, put_template):
    (hr / f"{PERSON}.jpg").unlink()
    sandbox.run()
    assert run.awaiting == "photo_taken"

    (hr / f"{PERSON}.jpg").write_bytes(b"a new photo")
    run.signal("photo_taken")
    sandbox.run()
    put_template.assert_called_once_with(
        PERSON, "face", name="Test Person", data=b"a new photo", devices=DOORS
    )
    assert not run.cancel()


def test_a_door_that_stays_silent_needs_a_person(sandbox, run):
    sandbox.run()
    sandbox.people.confirm(PERSON, "door-1")
    sandbox.skip(timedelta(days=3))
    assert run.state == "parked"
    assert run.error == "The face template of employee-17 was not confirmed in time by door-4."


def test_a_refused_photo_needs_a_person(sandbox, run, put_template):
    put_template.side_effect = Refused("data: is not an image.", 422)
    sandbox.run()
    assert (run.state, run.error) == ("parked", "The face of employee-17 was refused: data: is not an image.")


def test_a_stranger_is_rejected(sandbox):
    run = sandbox.submit(onboarding, {"person": "employee-99"})
    sandbox.run()
    assert (run.state, run.error) == ("rejected", "HR has no employee employee-99.")


@pytest.mark.parametrize("document", [{"person": PERSON, "name": "Test Person"}, {"person": "../x"}])
def test_the_input_is_an_id_and_nothing_else(sandbox, document):
    with pytest.raises(InvalidInput):
        sandbox.submit(onboarding, document)
