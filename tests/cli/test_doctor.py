"""How `retoma doctor` judges what servers say."""

import pytest

from retoma.log import MAX_BATCH
from retoma_cli import checkup
from retoma_cli.checkup import kafka, mosquitto_conf, mqtt, postgres
from retoma_cli.local.child import Child
from retoma_cli.local.mosquitto import CONFIGURATION
from retoma_cli.local.ports import Ports, is_listening
from retoma_cli.local.system import find_program
from tests.harness import until

TOPIC = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "flush.messages": "1",
    "min.insync.replicas": "2",
    "max.message.bytes": str(MAX_BATCH),
    "unclean.leader.election.enable": "false",
}
POSTGRES = {
    "fsync": "on",
    "synchronous_commit": "on",
    "full_page_writes": "on",
    "autovacuum": "on",
    "server_encoding": "UTF8",
    "log_statement": "none",
    "log_min_duration_statement": "-1",
    "log_min_duration_sample": "-1",
    "log_parameter_max_length": "-1",
    "log_parameter_max_length_on_error": "0",
    "max_connections": "100",
    "superuser_reserved_connections": "3",
}


def assert_finds(findings, expected):
    """`expected` is the one finding that is not ok, as "level: some of its words", or None."""
    found = [finding for finding in findings if finding.level != "ok"]
    level, _, words = (expected or "").partition(": ")
    assert [(each.level, words in f"{each.text} {each.fix}") for each in found] == (
        [(level, True)] if expected else []
    ), found


@pytest.mark.parametrize(
    ("changes", "copies", "brokers", "expected"),
    [
        ({}, (1, 1), 1, None),
        ({"flush.messages": "9"}, (3, 3), 3, None),
        ({"flush.messages": "9"}, (1, 1), 1, "fail: flush.messages"),
        ({"flush.messages": "9", "min.insync.replicas": "1"}, (3, 3), 3, "fail: flush.messages"),
        ({"cleanup.policy": "compact"}, (1, 1), 1, "fail: cleanup.policy"),
        ({"unclean.leader.election.enable": "true"}, (3, 3), 3, "fail: unclean"),
        ({}, (3, 2), 2, "warn: lacks a copy"),
        ({}, (3, 1), 1, "fail: takes no writes"),
        ({}, (1, 1), 3, "warn: 3 replicas"),
        ({"min.insync.replicas": "3"}, (3, 3), 3, "warn: any one broker"),
    ],
)
def test_topics(changes, copies, brokers, expected):
    assert_finds(kafka.judge_topic(kafka.Topic("t", TOPIC | changes, [copies], 0), brokers, True), expected)


def test_brokers_and_logs():
    assert_finds(kafka.judge_broker(1, {"auto.create.topics.enable": "true"}), "warn: auto.create")
    assert_finds(kafka.judge_broker(1, {"group.min.session.timeout.ms": "10000"}), "fail: 6000")
    assert_finds(kafka.judge_log("t", [0], [10], {0: 10}), None)
    assert_finds(kafka.judge_log("t", [3], [10], {0: 10}), "fail: oldest 3 events")
    assert_finds(kafka.judge_log("t", [0], [10], {0: 11}), "fail: lost events")
    assert_finds(kafka.judge_log("t", [0], [10**6], {0: 0}), "warn: 1,000,000 events behind")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"fsync": "off"}, "fail: fsync"),
        ({"synchronous_commit": "local"}, None),
        ({"server_encoding": "LATIN1"}, "fail: UTF8"),
        ({"log_min_duration_statement": "500"}, "warn: log_parameter_max_length"),
        ({"log_statement": "all", "log_parameter_max_length": "0"}, None),
        ({"max_connections": "25"}, "warn: max_connections"),
    ],
)
def test_postgres(changes, expected):
    assert_finds(postgres.judge_settings(POSTGRES | changes), expected)


def test_postgres_sessions_and_tables():
    session = {"read_only": False, "client": "127.0.0.1", "tls": False}
    assert_finds(postgres.judge_session(session, 0), None)
    assert_finds(postgres.judge_session(session | {"read_only": True}, 0), "fail: primary")
    assert_finds(postgres.judge_session(session | {"client": "192.0.2.1"}, 0), "warn: sslmode")
    assert_finds(postgres.judge_session(session, 30), "warn: 30 s")
    assert_finds([postgres.judge_tables({1, 2})], "fail: retoma migrate")


@pytest.mark.parametrize(
    ("version", "dropped", "packet", "expected"),
    [
        ("mosquitto version 2.0.11", "0", 2**28, "warn: 2.0.21 or newer"),
        ("mosquitto version 2.0.9", "0", 2**28, "warn: 2.0.21 or newer"),
        (None, None, 2**28, "warn: $SYS"),
        ("mosquitto version 2.1.2", "0", 2_000_000, None),
        ("mosquitto version 2.0.21", "200", 2**28, "warn: dropped 200"),
        ("mosquitto version 2.0.21", "0", 100_000, "warn: max_packet_size"),
    ],
)
def test_mqtt(version, dropped, packet, expected):
    assert_finds(mqtt.judge(version, dropped, packet), expected)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("# allow_anonymous true", None),
        ("allow_anonymous\ttrue \nlistener 2\nallow_anonymous false", "fail: allow_anonymous"),
        ("persistence false", "warn: persistence"),
        ("autosave_interval 0", "warn: autosave_interval"),
        ("max_queued_messages 0", "warn: no limit"),
        ("max_queued_messages 1000", "warn: dropped in silence"),
        ("max_queued_bytes 1000000", "warn: max_queued_bytes"),
    ],
)
def test_mosquittos_files(tmp_path, line, expected):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/site.conf").write_text(line)
    (tmp_path / "mosquitto.conf").write_text(f"{CONFIGURATION}include_dir conf.d\n")
    assert_finds(mosquitto_conf.check(tmp_path / "mosquitto.conf"), expected)


def test_webhooks_that_a_service_would_refuse_are_reported(monkeypatch):
    monkeypatch.setenv("RETOMA_KAFKA", "127.0.0.1:1")
    monkeypatch.setenv("RETOMA_DATABASE_URL", "postgresql://127.0.0.1:1/retoma")
    assert "processor" in checkup._settings()[0].text
    monkeypatch.setenv("RETOMA_WEBHOOKS", '{"erp": {"url": "erp.example"}}')
    assert "RETOMA_WEBHOOKS.ERP.URL" in checkup._settings()[0].text


def test_an_open_broker_and_servers_that_are_away_are_each_reported(invoke, tmp_path, monkeypatch):
    monkeypatch.setattr(kafka, "TIMEOUT", 0.2)
    ports, conf = Ports(), tmp_path / "mosquitto.conf"
    port, away = ports.choose(), f"127.0.0.1:{ports.choose()}"
    conf.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nmax_packet_size 50000\n")
    broker = Child("Mosquitto", [find_program("mosquitto", "mosquitto"), "-c", conf], tmp_path / "log")
    broker.start()
    env = {"RETOMA_KAFKA": away, "RETOMA_DATABASE_URL": f"postgresql://u:secret@{away}/d"}
    try:
        until(lambda: is_listening(port))
        done = invoke(
            "doctor", "--mosquitto-conf", conf, env=env | {"RETOMA_MQTT_URL": f"mqtt://127.0.0.1:{port}"}
        )
    finally:
        broker.kill()
        ports.release()
    assert done.code == 1
    for start in (
        "warn  Reception   Not checked",
        "fail  PostgreSQL  Cannot use",
        "fail  Kafka       Cannot use",
        "warn  MQTT        It takes packets of 50,000 bytes",
        "fail  MQTT        It admits clients with no password",
        "fail  Mosquitto   With no acl_file",
    ):
        assert start in done.out
    assert "secret" not in done.out
