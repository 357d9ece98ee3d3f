"""Each driver against the simulator of its make."""

import hashlib
import io
import ssl

import pytest
import trustme
from aiohttp import web
from PIL import Image

from retoma_gateway import driver
from retoma_gateway.drivers.controlid import user_id
from retoma_simulators.gateway.photos import photo
from retoma_simulators.sefaz import pki
from retoma_simulators.terminals import ControlId, Hikvision, digest
from tests.gateway.bench import NAME, OTHER_PHOTO, PERSON, PHOTO
from tests.harness.authorities import without_key_usage

pytestmark = pytest.mark.anyio
FIRMWARES = {
    "controlid": ControlId,
    "controlid, refusing with 400": lambda: ControlId(refusal_status=400),
    "hikvision": Hikvision,
    "hikvision, errors in XML": lambda: Hikvision(errors_in_xml=True),
    "hikvision, FDSetUp does not replace": lambda: Hikvision(setup_replaces=False),
    "hikvision, older calls only": lambda: Hikvision(lacks=("SetUp", "UserInfo/Delete")),
}


@pytest.fixture(params=FIRMWARES)
async def terminal(request, bench):
    return await bench.add(FIRMWARES[request.param]())


def held(terminal):
    return [(each["name"], each["sha256"], each["opens"]) for each in terminal.holdings()]


def picture(size=(480, 640), form="JPEG", **options):
    Image.effect_noise(size, 10).convert("RGB").save(saved := io.BytesIO(), form, **options)
    return saved.getvalue()


async def test_a_face_is_enrolled_replaced_and_removed_and_others_are_left_alone(bench, terminal):
    assert await bench.ask(photo(3), person="18", name="Other") == "ok"
    other = ("Other", digest(photo(3)), True)
    assert await bench.ask() == await bench.ask() == "ok"
    assert held(terminal) == [other, (NAME, digest(PHOTO), True)]
    assert await bench.ask(OTHER_PHOTO, name="New <&> Name") == "ok"
    assert held(terminal) == [other, ("New <&> Name", digest(OTHER_PHOTO), True)]
    assert await bench.ask(None) == await bench.ask(None) == "ok"
    assert held(terminal) == [other]


async def test_ids_that_a_terminal_could_confuse_stay_apart(bench, terminal):
    people = ["7", "007", "0", "a-b", "a.b", "ab", "x" * 63 + "1", "x" * 63 + "2", "9" * 30]
    for person in people:
        assert await bench.ask(photo(person), person=person, name="ã" * 256) == "ok"
    assert await bench.ask(None, person="7") == "ok"
    assert list(terminal.faces.values()) == [digest(photo(person)) for person in people[1:]]


async def test_a_refused_photo_is_an_error_and_leaves_the_old_face(bench, terminal):
    terminal.refusals[digest(OTHER_PHOTO)] = 2 if terminal.make == "controlid" else "pictureFaceDetectZero"
    await bench.ask()
    assert await bench.ask(OTHER_PHOTO) == "no_face"
    assert await bench.ask(b"not an image") == await bench.ask(picture((100, 100))) == "bad_photo"
    assert await bench.ask(picture((1500, 1500))) == "bad_photo"
    assert held(terminal) == [(NAME, digest(PHOTO), True)]


async def test_a_face_that_is_someone_elses_is_refused(bench, terminal):
    await bench.ask()
    assert await bench.ask(person="employee-18") == "duplicate_face"
    assert terminal.make == "hikvision" or PERSON in bench.error.message


async def test_a_full_terminal_says_so_and_still_takes_removals(bench, terminal):
    terminal.capacity = 1
    await bench.ask()
    assert await bench.ask(OTHER_PHOTO, person="18") == "device_full"
    assert await bench.ask(None) == await bench.ask(OTHER_PHOTO, person="18") == "ok"


@pytest.mark.parametrize("kept", ["faces", "users"])
async def test_a_removal_counts_only_once_it_is_read_back(bench, terminal, kept):
    await bench.ask()
    terminal.keeps = {kept}
    assert await bench.ask(None) == await bench.ask(None) == "not_removed"
    terminal.keeps = set()
    assert await bench.ask(None) == "ok"
    assert held(terminal) == []


async def test_a_face_that_outlived_its_user_is_removed(bench, terminal):
    await bench.ask()
    terminal.users.clear()
    terminal.keeps = {"faces"}
    assert await bench.ask(None) == "not_removed"
    terminal.keeps = set()
    assert await bench.ask(None) == "ok"
    assert held(terminal) == []


@pytest.mark.parametrize("lost_call", range(5))
async def test_a_reply_may_be_lost_at_any_call(bench, terminal, lost_call):
    answer = terminal.answer

    def lose_one(request, body):
        terminal.replies_to_lose = int(terminal.calls.total() == lost_call + 1)
        return answer(request, body)

    terminal.answer = lose_one
    assert await bench.ask() == "ok"
    assert held(terminal) == [(NAME, digest(PHOTO), True)]
    terminal.calls.clear()
    assert await bench.ask(None) == "ok"
    assert held(terminal) == []


async def test_a_wrong_password_is_not_offered_until_the_account_locks(bench, terminal):
    await bench.ask()
    terminal.wipe()
    terminal.password = "changed"
    assert {await bench.ask(person=str(number)) for number in range(20)} == {"bad_credentials"}
    assert terminal.wrong_passwords <= 2


async def test_the_password_is_offered_again_after_a_pause(bench, terminal, monkeypatch):
    monkeypatch.setattr("retoma_gateway.worker.PASSWORD_PAUSES", (0,))
    terminal.password = "changed"
    assert await bench.ask() == await bench.ask() == "bad_credentials"
    assert terminal.wrong_passwords == 2
    terminal.password = "admin"
    assert await bench.ask() == "ok"


@pytest.mark.parametrize("page", ["<html><p>Sign in</p></html>", "{}", "[]", "", "\0"])
async def test_something_else_at_that_address_confirms_nothing(bench, terminal, page):
    await bench.ask()
    terminal.answer = lambda *_: web.Response(text=page)
    assert {await bench.ask(OTHER_PHOTO), await bench.ask(None)} <= {"bad_reply", "driver_error"}


@pytest.mark.parametrize("make", [ControlId, Hikvision])
async def test_a_terminal_that_hangs_or_is_off(bench, make):
    terminal = await bench.add(make(), timeout=0.2)
    async with terminal.turn:
        assert await bench.ask() == "timeout"
    terminal = await bench.add(make(replies_to_lose=100), "other")
    assert await bench.ask(devices=["other"]) == "unreachable"


async def test_a_certificate_must_be_trusted_or_pinned(bench, tmp_path):
    identity = pki.ensure(tmp_path) / pki.SERVER_IDENTITY
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(identity)
    pem = identity.read_text()
    pin = hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem[pem.index(ssl.PEM_HEADER) :])).digest().hex(":")
    await bench.add(ControlId(), "pinned", tls, certificate_sha256=pin.upper())
    others = [
        await bench.add(ControlId(), "unknown", tls),
        await bench.add(ControlId(), "changed", tls, certificate_sha256="0" * 64),
    ]
    assert await bench.ask(devices=["pinned"]) == "ok"
    assert (
        await bench.ask(devices=["unknown"]) == await bench.ask(devices=["changed"]) == "device_misconfigured"
    )
    assert not any(other.calls for other in others)


async def test_a_plain_private_authority_vouches_for_a_terminal(bench, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    (tmp_path / "ca.pem").write_bytes(without_key_usage(authority))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(driver, "_system_authorities", driver._system_authorities.__wrapped__)
    await bench.add(ControlId(), tls=tls)
    assert await bench.ask() == "ok"


async def test_controlid_keeps_its_session_and_logs_in_again_when_it_expires(bench):
    terminal = await bench.add(ControlId())
    assert await bench.ask() == await bench.ask(None) == "ok"
    terminal.sessions.clear()
    assert await bench.ask() == "ok"
    assert terminal.calls["/login.fcgi"] == 2


async def test_controlid_photo_errors(bench):
    terminal = await bench.add(ControlId())
    for number, code in (
        dict.fromkeys((4, 5, 6, 7, 8, 9, 11, 12), "bad_photo") | {77: "device_error"}
    ).items():
        terminal.refusals[digest(PHOTO)] = number
        assert await bench.ask() == code


async def test_controlid_needs_its_access_group(bench):
    await bench.add(ControlId(groups=(5,)))
    terminal = await bench.add(ControlId(groups=(5,)), "other", access_group=5)
    assert await bench.ask() == "device_error"
    assert "'group_id': 1" in bench.error.message
    assert await bench.ask(devices=["other"]) == "ok"
    assert held(terminal) == [(NAME, digest(PHOTO), True)]


async def test_controlid_leaves_a_stranger_with_the_same_number_alone(bench):
    terminal = await bench.add(ControlId())
    terminal.users[user_id(PERSON)] = {"id": user_id(PERSON), "registration": "local", "name": "Other"}
    assert await bench.ask() == await bench.ask(None) == "bad_request"
    assert held(terminal) == [("Other", None, False)]


@pytest.mark.parametrize(
    ("errors", "code"),
    [
        (["SubpicAnalysisModelingError"], "bad_photo"),
        (["faceLowQulity"], "bad_photo"),
        (["faceDuplicate"], "duplicate_face"),
        (["deviceUserFull"], "device_full"),
        (["lowPrivilege"], "bad_credentials"),
        (["notActivated"], "device_misconfigured"),
        (["illegalEmployeeNo"], "bad_request"),
        (["addFaceRecordFailed"], "device_error"),
        (["deviceBusy"] * 3, "busy"),
        (["deviceBusy", "upgrading"], "ok"),
        (["deviceUserNotExist"], "ok"),
        (["methodNotAllowed"], "ok"),
    ],
)
async def test_hikvision_errors_are_told_by_their_sub_status(bench, errors, code):
    await bench.add(Hikvision(next_errors=list(errors)))
    assert await bench.ask() == code


async def test_hikvision_that_cannot_replace_a_face_does_not_count_as_done(bench):
    terminal = await bench.add(Hikvision(setup_replaces=False, lacks=("FDModify",)))
    assert [await bench.ask(), await bench.ask(OTHER_PHOTO)] == ["ok", "device_error"]
    assert await bench.ask(None) == await bench.ask(OTHER_PHOTO) == "ok"
    assert held(terminal) == [(NAME, digest(OTHER_PHOTO), True)]


async def test_hikvision_photo_traps(bench):
    terminal = await bench.add(Hikvision())
    for refused in (PHOTO + bytes(200 * 1024), picture(subsampling="4:4:4"), picture((400, 60), "PNG")):
        assert await bench.ask(refused) == "bad_photo"
    terminal.ghosts.add(digest(PHOTO))
    assert [await bench.ask(), await bench.ask(OTHER_PHOTO)] == ["duplicate_face", "ok"]


async def test_hikvision_gets_its_doors_and_survives_a_stale_nonce(bench):
    terminal = await bench.add(Hikvision(), doors=[1, 2], plan_template=3)
    await bench.ask(person="17")
    terminal.nonce = "fresh"
    assert await bench.ask(OTHER_PHOTO, person="17") == "ok"
    assert terminal.users["17"]["doorRight"] == "1,2"
    assert terminal.users["17"]["RightPlan"][1] == {"doorNo": 2, "planTemplateNo": "3"}


async def test_hikvision_is_left_alone_for_as_long_as_it_says_that_it_is_locked(bench, monkeypatch):
    monkeypatch.setattr("retoma_gateway.worker.PASSWORD_PAUSES", (0,))
    terminal = await bench.add(Hikvision(password="changed"), password="wrong")
    for _ in range(5):
        await bench.ask()
    assert terminal.is_locked
    assert "locked for 1800 s" in bench.error.message
    terminal.calls.clear()
    assert await bench.ask() == "bad_credentials"
    assert not terminal.calls
