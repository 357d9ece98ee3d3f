"""The console's pure parts."""

import re
from datetime import UTC, datetime
from importlib.resources import files

import pytest
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po

from retoma_pendency import errors
from retoma_reception.console import charts, doors, language, search, timeline

CONSOLE = files("retoma_reception.console")


def test_every_message_and_built_in_instruction_has_its_portuguese():
    with (CONSOLE / "pt_BR.po").open("rb") as source:
        catalog = {message.id: message.string for message in read_po(source) if message.id}
    method, options = [("*.html", "jinja2.ext:babel_extract")], {"*.html": {"silent": "false"}}
    used = {found[2] for found in extract_from_dir(CONSOLE / "templates", method, options)}
    used |= {advice.instructions for advice in (*errors._KNOWN.values(), errors._OTHER)}
    assert len(used) > 200
    assert used - catalog.keys() == set()
    for english, portuguese in catalog.items():
        assert portuguese
        assert sorted(re.findall(r"%\(\w+\)s", str(english))) == sorted(
            re.findall(r"%\(\w+\)s", str(portuguese))
        )


@pytest.mark.parametrize(
    ("text", "named", "rest"),
    [
        ("Test Person door 4", ["door-04"], "Test Person"),
        ("DOOR-14 Test", ["door-14"], "Test"),
        ("Test porta 4", ["door-04", "gate4"], "Test"),
        ("Test main gate", ["Main_Gate"], "Test"),
        ("Test 4", [], "Test 4"),
    ],
)
def test_a_device_is_recognised_as_people_say_it(text, named, rest):
    devices = [{"id": name} for name in ("door-04", "door-14", "gate4", "Main_Gate")]
    found, words = search.named_devices(text.split(), devices)
    assert ([device["id"] for device in found], words) == (named, rest.split())


def at(second):
    return f"2030-01-01T00:00:{second:02}Z"


def test_a_history_becomes_attempts_under_their_steps():
    history = [
        (0, "ProcessCreated", None, 1, None),
        (1, "ProcessStarted", "sign", 2, 1),
        (2, "SubProcessCompleted", "sign", 2, None),
        (4, "SubProcessFailed", "send", 1, 1),
        (5, "RetryRequested", "send", 1, 1),
        (5, "ProcessStarted", "send", 2, 2),
        (5, "SubProcessRouted", "send", 1, 1),
        (6, "ProcessResumed", "send", 1, 1),
        (6, "ProcessStarted", "send", 2, 2),
    ]
    events = [{"at": at(t), "type": e, "step": s, "status": n, "attempt": a} for t, e, s, n, a in history]
    declared = [
        {"name": name, "completed": name == "sign", "result": None} for name in ("sign", "send", "store")
    ]
    steps = timeline.arrange({"state": "processing", "step": "send"}, declared, events, at(10))
    assert [(step.state, step.seconds) for step in steps] == [
        ("completed", 1),
        ("processing", 8),
        ("ahead", None),
    ]
    assert [(e.kind, e.attempt, e.x, e.width) for e in steps[1].entries] == [
        ("failed", 1, 20, 20),
        ("RetryRequested", None, 0, 0),
        ("processing", 2, 60, 40),
    ]


def test_each_device_says_what_is_in_the_way_and_the_worst_come_first():
    def holding(device, action="enroll", confirmed=False, gateway="gw"):
        return {
            "device": device,
            "kind": "face",
            "version": 2,
            "action": action,
            "confirmed": confirmed,
            "gateway": gateway,
        }

    def pendency(device, **fields):
        return holding(device) | {"gave_up": False, "overdue": False, "blocked": False} | fields

    held = [
        *(
            holding("d10", confirmed=True),
            holding("d2", confirmed=True),
            holding("d3"),
            holding("d4"),
            holding("d5"),
        ),
        *(
            holding("d6", "remove"),
            holding("d7", "remove", confirmed=True),
            holding("gone", "remove", gateway=None),
        ),
    ]
    devices = [{"id": f"d{n}", "gateway": "gw", "gateway_online": n != 4} for n in (2, 3, 4, 5, 6, 7, 8, 10)]
    pending = [
        pendency("d3", gave_up=True),
        pendency("d5", gave_up=True, version=1),
        pendency("d6", overdue=True),
    ]
    assert [
        f"{door.device} {door.state}" for door in doors.doors_of({"devices": held}, devices, pending)
    ] == [
        *("d6 overdue", "d3 gave_up", "d4 offline", "gone deleted", "d5 sending"),
        *("d2 enrolled", "d10 enrolled", "d7 unassigned", "d8 unassigned"),
    ]


@pytest.mark.parametrize(("most", "top"), [(None, 2), (2, 2), (7, 8), (10, 10), (11, 20), (4001, 6000)])
def test_a_charts_axis_ends_on_a_round_number(most, top):
    assert charts.stacked([{"at": at(0), "done": most}], "done").top == top


def test_a_time_that_is_not_of_today_comes_with_its_date():
    formats = language.Formats("pt_BR", UTC)
    assert formats.recent("2020-03-01T10:20:30Z") == "1 de mar. de 2020, 10:20:30"
    now = datetime.now(UTC).isoformat()
    assert formats.recent(now) == now[11:19] or datetime.now(UTC).isoformat()[:10] != now[:10]


def test_a_lot_takes_no_more_room_in_a_list_than_an_invoice():
    parts = language.templates("pt_BR").get_template("parts.html").module
    labels = {"access_key": [f"key{n}" for n in range(50)], "number": [str(n) for n in range(50)]}
    lot = {"type": "nfe-lot", "labels": labels}
    assert parts.name_of(lot).striptags() == "nfe-lot 0, 1, 2…"
    assert re.findall("<span>(.*)</span>(.*)</span>", parts.labels(lot)) == [("chave de acesso", "key0 +49")]
