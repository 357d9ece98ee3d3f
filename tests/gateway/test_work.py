"""What a gateway does with commands, whatever their order."""

import asyncio
import itertools
import json

import pytest
from structlog.testing import capture_logs

from retoma.errors import SetupError
from retoma_gateway.versions import Versions
from retoma_simulators.gateway.photos import photo
from retoma_simulators.terminals import ControlId, Hikvision, digest
from tests.gateway.bench import NAME, OTHER_PHOTO, PHOTO, command, eventually

pytestmark = pytest.mark.anyio


async def answers(bench):
    """Of all that was sent: enrolments go in order, and after removals."""
    bench.hear(command(1, photo("last"), person="last"))
    found = []
    while (result := await bench.result())[0].person != "last":
        found.append((result[0].person, result[0].target.version, result[1] and result[1].code))
    return found


@pytest.mark.parametrize("one_by_one", [True, False])
async def test_the_highest_version_wins_in_any_order(bench, one_by_one):
    terminal = await bench.add(Hikvision())
    for number, order in enumerate(itertools.permutations([1, 2, 3])):
        for person, last in ((f"gone{number}", None), (f"kept{number}", photo(f"new{number}"))):
            for version in order:
                bench.hear(command(version, {1: photo(person), 2: None, 3: last}[version], person))
                if one_by_one:
                    await answers(bench)
    await answers(bench)
    del terminal.faces["last"]
    assert terminal.faces == {f"kept{number}": digest(photo(f"new{number}")) for number in range(6)}


async def test_a_repeat_is_acked_again_and_tried_again_only_if_it_failed(bench):
    terminal = await bench.add(Hikvision(next_errors=["addFaceRecordFailed"]))
    for expected in ("device_error", None, None):
        bench.hear(command(1, person="a"))
        assert await answers(bench) == [("a", 1, expected)]
    assert [user for user, _ in terminal.history] == ["last", "a"]


async def test_a_late_enrolment_is_ignored_even_if_the_removal_failed(bench):
    terminal = await bench.add(Hikvision(next_errors=["deleteFaceRecordFailed"]))
    bench.hear(command(2, None, "a"))
    assert await answers(bench) == [("a", 2, "device_error")]
    bench.hear(command(1, PHOTO, "a"))
    assert await answers(bench) == []
    assert "a" not in terminal.users


async def test_a_command_that_expires_on_its_way_or_in_the_queue_is_ignored(bench):
    terminal = await bench.add(Hikvision())
    async with terminal.turn:
        bench.hear(command(1, OTHER_PHOTO, "first"))
        bench.hear(command(1, person="late", lasts=-1))
        bench.hear(command(1, person="queued", lasts=0.1))
        await asyncio.sleep(0.1)
    assert await answers(bench) == [("first", 1, None)]


async def test_removals_go_first_and_a_waiting_enrolment_is_replaced(bench):
    terminal = await bench.add(Hikvision())
    async with terminal.turn:
        bench.hear(command(1, photo("busy"), "busy"))
        await eventually(lambda: terminal.open_calls)
        for version, data, person in (
            (1, PHOTO, "a"),
            (1, photo("b"), "b"),
            (2, OTHER_PHOTO, "a"),
            (2, None, "b"),
        ):
            bench.hear(command(version, data, person))
    assert await answers(bench) == [("busy", 1, None), ("b", 2, None), ("a", 2, None)]


async def test_a_removed_face_does_not_outlive_a_new_photo_that_is_refused(bench):
    terminal = await bench.add(Hikvision(refusals={digest(OTHER_PHOTO): "poorFaceQuality"}))
    await bench.ask(person="a")
    bench.hear(command(2, None, "a"))
    bench.hear(command(3, OTHER_PHOTO, "a"))
    assert await answers(bench) == [("a", 2, None), ("a", 3, "bad_photo")]
    assert "a" not in terminal.faces


async def test_an_enrolment_is_not_tried_again_after_its_removal_has_come(bench):
    terminal = await bench.add(Hikvision(next_errors=["deviceBusy"]))
    async with terminal.turn:
        bench.hear(command(1, person="a"))
        await eventually(lambda: terminal.open_calls)
        bench.hear(command(2, None, "a"))
    assert await answers(bench) == [("a", 2, None)]
    assert [user for user, _ in terminal.history] == ["last"]


async def test_each_terminal_is_worked_serially_and_one_that_hangs_holds_up_no_other(bench):
    stuck, free = await bench.add(ControlId(), "stuck"), await bench.add(Hikvision(latency=0.01))
    async with stuck.turn:
        for person in "abcde":
            bench.hear(command(1, photo(person), person, ["stuck", "door"]))
        assert len(await answers(bench)) == 5
        assert not stuck.faces
    await eventually(lambda: len(stuck.faces) == 5)
    assert stuck.most_open_calls == free.most_open_calls == 1


async def test_a_full_queue_refuses_enrolments_and_takes_removals(bench, monkeypatch):
    monkeypatch.setattr("retoma_gateway.worker.MAX_WAITING", 1)
    await bench.add(Hikvision())
    for data, person in ((PHOTO, "a"), (OTHER_PHOTO, "b"), (None, "c"), (None, "d")):
        bench.hear(command(1, data, person))
    results = [await bench.result() for _ in range(4)]
    assert [(job.person, bool(error)) for job, error in results] == [
        ("b", True),
        ("c", False),
        ("d", False),
        ("a", False),
    ]


async def test_an_unknown_device_or_kind_is_answered_and_the_face_stays(bench):
    terminal = await bench.add(ControlId())
    await bench.ask()
    assert await bench.ask(devices=["elsewhere"]) == "device_misconfigured"
    assert await bench.ask(kind="card") == "unsupported_kind"
    assert await bench.ask(None, kind="card") == "ok"
    assert list(terminal.faces.values()) == [digest(PHOTO)]


async def test_no_log_line_holds_a_name_or_a_photo(bench, monkeypatch):
    await bench.add(Hikvision(refusals={digest(PHOTO): "poorFaceQuality"}))
    good = json.loads(command(9))

    async def fail(_, person, name, kind, template):
        raise RuntimeError(name, template)

    with capture_logs() as lines:
        assert await bench.ask() == "bad_photo"
        assert NAME in bench.error.message
        for spoiled in ({"action": NAME}, {"person": {"id": NAME}}, {"data": NAME}, {"data": ""}):
            bench.hear(json.dumps(good | spoiled).encode())
        for payload in (command(9)[:-5], PHOTO, b"", b"[" * 100_000):
            bench.hear(payload)
        monkeypatch.setattr("retoma_gateway.drivers.hikvision.Hikvision.enroll", fail)
        assert await bench.ask() == "driver_error"
    assert len(lines) == 11
    assert not [text for text in ("Test Person", good["data"][:8], "JFIF") if text in repr(lines)]


async def test_versions_that_are_in_use_or_damaged_stop_the_start(bench, tmp_path):
    with pytest.raises(SetupError, match="Another `retoma gateway` is using"):
        Versions(tmp_path / "versions")
    (tmp_path / "damaged").write_bytes(PHOTO)
    with pytest.raises(SetupError, match="not a database"):
        Versions(tmp_path / "damaged")
    assert (tmp_path / "damaged").read_bytes() == PHOTO
