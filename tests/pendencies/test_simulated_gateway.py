"""The simulated gateway keeps the contract, and obeys its control API."""

import sys

import httpx

from tests.harness import until
from tests.pendencies.site import PHOTO, digest


def test_it_keeps_the_highest_version_ignores_expired_commands_and_acks_a_repeat(quick, site_in):
    site = site_in(quick).connect()
    (device,) = site.devices

    def command(action, version, year=2999):
        targets = [{"device": device, "version": version}]
        body = {"action": action, "kind": "face", "person": {"id": "p"}, "data": "AAAA", "targets": targets}
        site.say("commands", body | {"expires_at": f"{year}-01-01T00:00:00Z"})

    command("remove", 2)
    command("enroll", 1)
    command("enroll", 3, year=2020)
    site.say("commands", b"{")
    command("remove", 2)

    until(lambda: len(site.events("Ack")) == 2)
    assert [ack["results"][0]["version"] for ack in site.events("Ack")] == [2, 2]
    assert site.held(device) == {}


def test_as_a_program_it_acks_fails_and_goes_offline_on_request(quick, site_in):
    site, port = site_in(quick, 2), quick.free_port()
    good, bad = site.devices
    command = [sys.executable, "-m", "retoma_simulators.gateway", "--gateway", site.id]
    program = quick.spawn("gateway", [*command, "--control-port", str(port)], port)
    with httpx.Client(base_url=program.url, trust_env=False) as control:
        assert control.put(f"/devices/{bad}", json={"behaviour": "explode"}).status_code == 422
        control.put(f"/devices/{bad}", json={"behaviour": "fail", "code": "no_face"}).raise_for_status()
        version = site.enrol()

        site.pendency(device=bad, gave_up=True)
        held = {"person": site.person, "kind": "face", "version": version, "sha256": digest(PHOTO)}
        assert control.get("/devices").json() == {good: [held], bad: []}
        assert (
            control.get("/messages", params={"person": site.person}).json()["items"][0]["action"] == "enroll"
        )

        control.put("/online", json={"online": False}).raise_for_status()
        until(lambda: site.call("GET", f"/devices/{good}")["gateway_online"] is False)
    assert program.stop() == 0
