"""Bad input on the routes, on MQTT and on the topic is refused or set aside, and stalls nothing."""

import base64
import json

import pytest

from retoma_reception.photos.pool import MAX_PHOTO
from retoma_schemas.mqtt import MAX_TEMPLATE
from tests.harness import until
from tests.pendencies.site import NAME, PHOTO, digest

FACE = "/people/employee-1/templates/face"
CARD = "/people/employee-1/templates/card"


def template(**changed):
    return {"name": "Test Person", "data": base64.b64encode(PHOTO).decode(), "devices": []} | changed


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "named"),
    [
        ("PUT", "/devices/no%20spaces", {"gateway": "gw"}, 422, "device"),
        ("PUT", "/devices/line%0A", {"gateway": "gw"}, 422, "device"),
        ("PUT", "/devices/door", {"gateway": "gw/#"}, 422, "gateway"),
        ("PUT", "/devices/door", b"{", 422, "JSON"),
        ("DELETE", "/devices/absent", None, 404, "absent"),
        ("PUT", "/people/a%00b/templates/face", template(), 422, "person"),
        ("PUT", FACE, template(devices=["absent"]), 422, "absent"),
        ("PUT", FACE, template(devices=["d"] * 1001), 422, "devices"),
        ("PUT", FACE, template(name="a\0b"), 422, "name"),
        ("PUT", FACE, template(name="a\ud800"), 422, "name"),
        ("PUT", FACE, template(data="not base64!"), 422, "data"),
        ("PUT", FACE, template(data="\ud800"), 422, "data"),
        ("PUT", FACE, template(data=""), 422, "data"),
        ("PUT", FACE, template(data="cGhvdG8="), 422, "not an image"),
        ("PUT", FACE, template(groups=["no spaces"]), 422, "groups"),
        ("PUT", FACE, {"name": "Test Person", "data": "AAAA", "group": ["lobby"]}, 422, "devices, groups"),
        ("PUT", "/devices/door", {"gateway": "gw", "groups": "lobby"}, 422, "groups"),
        ("POST", "/devices/absent/resync", None, 404, "absent"),
        ("PUT", CARD, template(data=base64.b64encode(bytes(MAX_TEMPLATE + 1)).decode()), 413, "limit"),
        ("PUT", FACE, b"[" * 100_000, 400, "body"),
        ("PUT", f"{FACE}/devices/door", None, 404, "no template"),
        ("GET", "/people/employee-1", None, 404, "employee-1"),
        ("DELETE", "/people/employee-1", None, 404, "employee-1"),
        ("GET", "/pendencies?cursor=%00", None, 422, "cursor"),
        ("GET", "/pendencies?person=%00", None, 422, "person"),
        ("POST", "/pendencies/retry", {"persn": "employee-1"}, 422, "persn"),
        ("POST", "/pendencies/retry?persn=employee-1", None, 422, "persn"),
        ("POST", "/pendencies/retry", {"since": "2026-01-01T10:00:00"}, 422, "timezone"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_request_is_refused_with_its_cause(quick, method, path, body, status, named):
    content = body if isinstance(body, bytes | None) else json.dumps(body)
    headers = {"Content-Type": "application/json"}
    reply = quick.http.request(method, f"/v1{path}", content=content, headers=headers)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
    assert named in reply.json()["detail"]


def test_the_largest_template_is_delivered(quick, site_in):
    site = site_in(quick).connect()
    largest = template(data=base64.b64encode(bytes(MAX_TEMPLATE)).decode(), devices=site.devices)
    site.call("PUT", f"/people/{site.person}/templates/card", largest)
    site.settle()
    assert site.held(site.devices[0]) == {site.person: digest(bytes(MAX_TEMPLATE))}


def test_a_photo_past_the_limit_is_refused(quick):
    reply = quick.http.put(
        f"/v1{FACE}", json=template(data=base64.b64encode(PHOTO + bytes(MAX_PHOTO)).decode())
    )
    assert (reply.status_code, str(MAX_PHOTO) in reply.json()["detail"]) == (413, True)


@pytest.mark.parametrize(
    ("prefix", "newline"), [("", "\n"), ("data:image/jpeg;base64,", ""), (" DATA:;base64,", "\r\n")]
)
def test_base64_in_lines_or_as_a_data_url_is_the_same_template(quick, site_in, prefix, newline):
    site = site_in(quick)
    site.enrol()
    data = prefix + base64.encodebytes(PHOTO).decode().replace("\n", newline)
    wrapped = template(name=NAME, data=data, devices=site.devices)
    assert site.call("PUT", f"/people/{site.person}/templates/face", wrapped)["changes"] == []


def test_unreadable_mqtt_messages_are_set_aside_and_later_acks_still_count(quick, site_in):
    site = site_in(quick).connect()
    result = {"device": "d", "version": 1, "ok": True}
    garbage = [
        b"",
        b"\xff\xfe{",
        b"[" * 100_000,
        b" " * 2**21,
        {"person": "a\0", "kind": "face", "results": [result]},
        {"person": "p", "kind": "face", "results": [result | {"version": 2**70}]},
        {"person": "p", "kind": "face", "results": [result | {"ok": "perhaps"}]},
    ]
    for body in garbage:
        site.say("acks", body)
    site.say("status", {"online": True, "heartbeat": -1})

    site.enrol()
    site.settle()
    count = "select count(*) from set_aside where source like $1"
    until(lambda: quick.sql(count, f"%/{site.id}/%") == [{"count": len(garbage) + 1}])


def test_odd_characters_in_an_error_are_spelled_out(quick, site_in):
    site = site_in(quick, 2)
    version = site.enrol()
    site.pendency()

    site.ack(site.devices[0], version, error={"code": "a\0", "message": "b\0\ud800"})
    site.ack(site.devices[1], version, error={"code": 286064923, "message": "x" * 100_000})
    site.pendency(error={"code": "a\\x00", "message": "b\\x00\\ud800"})
    site.pendency(error={"code": "286064923", "message": "x" * 1999 + "…"})


def test_unreadable_records_are_set_aside_and_the_partition_goes_on(quick, site_in):
    site = site_in(quick).connect()
    ack = {"type": "Ack", "at": "2026-01-01T00:00:00Z", "gateway": site.id, "person": "p", "kind": "face"}
    failed = {"device": "d", "version": 1, "error": {"code": "\0"}}
    garbage = [None, b"\xff", {"type": "Unheard"}, ack, ack | {"results": [failed]}]
    for value in garbage:
        quick.produce("pendencies", site.id, value)

    site.enrol()
    site.settle()
    counted = quick.sql("select count(*) from set_aside where source = $1", f"{quick.prefix}.pendencies")
    assert counted == [{"count": len(garbage)}]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RETOMA_MQTT_URL", "mqtt://user:secret"),
        ("RETOMA_PENDENCY_BATCH", "0"),
        ("RETOMA_PENDENCY_ERROR_HANDLER", "tests.pendencies.handler:absent"),
    ],
)
def test_a_bad_setting_stops_the_service_and_is_named(quick, name, value):
    ended = quick.run_cli("run", "pendency", "--port", 0, env={name: value})
    assert ended.returncode == 2
    assert name in ended.stderr
    assert "secret" not in ended.stderr
