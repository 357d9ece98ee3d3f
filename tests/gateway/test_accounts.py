"""`retoma gateway add` and `remove`, and what an account may do on the real broker."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from retoma.mqtt import Refused
from retoma_cli.local.accounts import Accounts
from retoma_cli.main import app
from retoma_schemas.mqtt import topic
from tests.gateway.bench import Ear, eventually

pytestmark = pytest.mark.anyio
THEIR_ACL = "# ours\ntopic read public/#\n\nuser retoma\ntopic readwrite #\n"


def gateway(*arguments):
    with ThreadPoolExecutor() as thread:
        return thread.submit(CliRunner().invoke, app, ["gateway", *map(str, arguments)]).result()


@pytest.fixture
def in_dev(broker):
    broker.folder.publish_settings({"RETOMA_MQTT_URL": broker.url})

    def run(*arguments):
        done = gateway(*arguments, "--data", broker.folder.path)
        assert done.exit_code == 0, done.output
        return done.stdout.strip().removeprefix("RETOMA_MQTT_URL=")

    return run


@pytest.fixture
def own(tmp_path):
    files = Accounts(tmp_path / "passwords", tmp_path / "acl")
    files.passwords.write_text("retoma:$7$101$c2FsdA==$aGFzaA==")
    files.acl.write_text(THEIR_ACL)
    files.acl.chmod(0o640)
    return files


def on(files):
    return ["--passwords", files.passwords, "--acl", files.acl]


async def test_an_account_has_its_own_topics_and_no_others(bench, broker, in_dev):
    service, one = await bench.listen(broker.url, "#"), await bench.listen(in_dev("add", "gw1"), "#")
    for gateway_id, channel in (("gw2", "acks"), ("gw2", "status"), ("gw2", "commands"), ("gw1", "commands")):
        with pytest.raises(Refused):
            await one.connection.publish(topic(gateway_id, channel), b"forbidden")
    await one.connection.publish(topic("gw1", "status"), b"status")
    await one.connection.publish(topic("gw1", "acks"), b"ack")
    assert await service.until(b"ack") == [b"status"]
    # Its subscription to everything was granted, and is filtered.
    await service.connection.publish(topic("gw2", "commands"), b"for another")
    await service.connection.publish(topic("gw1", "commands"), b"for it")
    assert await one.until(b"for it") == []


async def test_a_gateway_with_anothers_account_says_so(bench, in_dev):
    link = bench.connect(in_dev("add", "gw2"), "gw1").link
    await eventually(lambda: link.reason == "Not authorized: is this the account of gw1?")


async def test_removing_an_account_drops_it_and_disturbs_nobody_else(bench, broker, in_dev):
    urls, away = [in_dev("add", name) for name in ("gw1", "gw10")], Ear("service")
    removed, kept = [(await bench.listen(url)).connection for url in urls]
    async with away.connection.opened(broker.url, 600):
        await away.connection.subscribe(topic("+", "acks"), 1)
    in_dev("remove", "gw1")
    with pytest.raises(ConnectionError):
        await asyncio.wait_for(removed.until_lost(), 60)
    with pytest.raises(ConnectionRefusedError):
        await bench.listen(urls[0])
    await kept.publish(topic("gw10", "acks"), b"ack")
    assert await (await bench.listen(broker.url, client_id="service", session=600)).until(b"ack") == []


async def test_accounts_survive_a_restart_of_the_local_broker(bench, broker, in_dev):
    url = in_dev("add", "retoma")
    broker.stop()
    again = type(broker)(broker.folder)
    again.start()
    try:
        again.wait_ready()
        await (await bench.listen(url)).connection.publish(topic("retoma", "acks"), b"")
        await (await bench.listen(broker.url)).connection.publish(topic("gw1", "commands"), b"")
    finally:
        again.kill()


def test_an_operators_files_keep_their_other_lines_and_their_mode(own):
    added = gateway("add", "gw1", *on(own), "--broker", "mqtts://broker.example:8883")
    assert added.stdout.startswith("RETOMA_MQTT_URL=mqtts://gateway-gw1:")
    assert "reload" in added.stderr
    assert added.stdout.split(":")[2].partition("@")[0] not in own.passwords.read_text()
    with own.acl.open("a") as acl:
        acl.write("pattern read news/%u\n")
    assert gateway("remove", "gw1", *on(own)).exit_code == 0
    assert own.acl.read_text() == THEIR_ACL + "pattern read news/%u\n"
    assert own.passwords.read_text() == "retoma:$7$101$c2FsdA==$aGFzaA==\n"
    assert own.acl.stat().st_mode & 0o777 == 0o640


def test_accounts_that_are_made_together_are_all_kept(own):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(own.add_gateway, map(str, range(16))))
    assert own.passwords.read_text().count("gateway-") == own.acl.read_text().count("user gateway-") == 16


def test_mistakes_are_named_and_change_nothing(own, tmp_path):
    broker = ["--broker", "mqtt://broker.example"]
    own.add_gateway("gw1")
    before = [path.read_bytes() for path in own]
    for arguments, complaint in (
        (["add", "gw1", *on(own), *broker], "has an account"),
        (["remove", "gw2", *on(own)], "has no account"),
        (["add", "gw/#", *on(own), *broker], "letters, digits"),
        (["add", "gw2\n", *on(own), *broker], "letters, digits"),
        (["add", "gw2", *on(own)], "--broker"),
        (["add", "gw2", "--acl", own.acl, *broker], "both --passwords and --acl"),
        (["add", "gw2", *on(Accounts(own.acl, own.passwords)), *broker], "is an ACL file"),
        (["add", "gw2", *on(Accounts(own.acl, own.acl)), *broker], "cannot be both"),
        (["add", "gw2", "--data", tmp_path], "No `retoma dev` is running"),
    ):
        done = gateway(*arguments)
        assert (done.exit_code, complaint in done.stderr) == (2, True), done.output
    assert [path.read_bytes() for path in own] == before
