"""Servers that go away, and a log that is not what it was."""

import httpx
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from retoma_schemas.base import now
from retoma_schemas.processes import RetryRequested
from tests.harness.deployment import run_cli
from tests.processes.site import SERVICES, Site, holding


def waiting_for(service):
    return httpx.get(service.url + "/readyz", trust_env=False).json()["waiting_for"]


def test_while_kafka_is_down_intake_goes_on_and_running_steps_are_not_repeated(deploy, private_servers):
    site = Site(deploy, servers=private_servers())
    second = site.start("processor", env={"RETOMA_INSTANCE_ID": "named"})
    site.until(lambda: '"assigned"' in second.output())
    site.submit_many(30, second=["hold:during"])
    site.submit_many(30, second=["hold:after"])
    site.begun("second", 60)
    site.servers.kafka.kill()
    site.open("during")
    site.submit_many(20)
    # What this reception had queued for Kafka dies with it.
    site.services["reception"].kill()
    site.start("reception")
    site.submit_many(20)
    for processor in (site.services["processor"], second):
        site.until(lambda processor=processor: waiting_for(processor) == ["Kafka", "its consumer group"])
    site.servers.kafka.start()
    site.counts_reach(completed=70, processing=30, timeout=120)
    site.open("after")
    site.counts_reach(completed=100)
    assert len(site.ledger()) == 300


def test_contingency_stops_though_kafka_never_lets_its_watch_leave(deploy, private_servers):
    d = deploy(servers=private_servers())
    contingency, group = d.start("contingency"), d.settings.topic("watch")
    admin = AdminClient({"bootstrap.servers": d.env["RETOMA_KAFKA"], "log_level": 0})

    def has_joined():
        described = admin.describe_consumer_groups([group], request_timeout=5)[group]
        return not described.exception() and described.result().state.name == "STABLE"

    d.until(has_joined)
    d.servers.kafka.freeze()
    try:
        contingency.terminate()
        assert contingency.wait(20) == 0
    finally:
        d.servers.kafka.thaw()


def test_while_postgresql_is_down_callers_get_503_and_nothing_is_lost(deploy, private_servers):
    site = Site(deploy, servers=private_servers())
    site.submit_many(50, second=["hold:gate"], third=["fail"])
    site.begun("second", 50)
    site.servers.postgres.kill()
    site.open("gate")
    for reply in (site.http.post("/v1/submit/scripted", json={}), site.http.get("/v1/stats")):
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "2")
    for service in site.services.values():
        site.until(lambda service=service: waiting_for(service) == ["PostgreSQL"])
    site.servers.postgres.start()
    site.servers.postgres.wait_ready()
    site.until(lambda: site.http.get("/v1/stats").status_code == 200)
    site.counts_reach(completed=50)
    assert len(site.ledger()) == 200


def test_services_can_start_before_the_tables_exist_and_say_what_they_wait_for(deploy):
    deployment = deploy(migrate=False)
    services = [deployment.start(name, wait=False) for name in (*SERVICES, "pendency")]
    for service in services:
        deployment.until(lambda service=service: "retoma migrate" in service.output())
    deployment.migrate()
    for service in services:
        service.wait_ready()
    assert [service.stop() for service in services] == [0] * 4


def refusal(deployment):
    ended = deployment.run_cli("run", "processor", "--port", 0)
    assert ended.returncode == 2
    assert "Traceback" not in ended.stderr
    return ended.stderr


def test_a_processor_refuses_a_log_that_could_lose_events_or_is_not_its_own(deploy):
    deployment = deploy()
    admin, topic = (
        AdminClient({"bootstrap.servers": deployment.env["RETOMA_KAFKA"]}),
        f"{deployment.prefix}.processes",
    )

    def configure(value):
        entry = ConfigEntry("retention.ms", value, incremental_operation=AlterConfigOpType.SET)
        (changed,) = admin.incremental_alter_configs(
            [ConfigResource("topic", topic, incremental_configs=[entry])]
        ).values()
        changed.result()

    configure("1000000")
    assert "retention.ms=1000000" in refusal(deployment)
    configure("-1")
    admin.create_partitions([NewPartitions(topic, 9)])[topic].result()
    assert "has 9 partitions" in refusal(deployment)
    deployment.sql("update topics set topic_id = 'another'")
    assert "not the one that this database was built from" in refusal(deployment)


def test_a_log_that_lost_its_tail_is_refused_even_after_it_has_grown_again(deploy):
    site = Site(deploy, RETOMA_PARTITIONS=1)
    site.reaches(site.submit(), "completed")
    site.services["processor"].stop()
    site.submit()
    site.sql("update positions set next_offset = next_offset + 3 where topic = 'processes'")
    # A document that was once projected, and of which the log now knows nothing.
    site.sql("insert into documents values (gen_random_uuid(), 'scripted', null, '{}', now())")
    assert "Kafka has lost events" in refusal(site.deployment)
    site.submit_many(5)
    assert "Kafka has lost events" in refusal(site.deployment)
    assert "Kafka has lost events" in site.run_cli("rebuild").stderr
    assert site.run_cli("rebuild", "--accept-loss").returncode == 0
    site.start("processor")
    site.counts_reach(completed=8)


def test_a_stray_claim_with_a_huge_epoch_does_not_lock_the_owners_out(deploy):
    site = Site(deploy, RETOMA_PARTITIONS=1)
    for epoch in (2**31 - 2, 2**62 - 1, 1000):
        claim = {"type": "PartitionClaimed", "at": "2027-01-01T00:00:00Z", "worker": "stray", "epoch": epoch}
        site.produce("processes", None, claim)
    site.reaches(site.submit(), "completed")


def test_a_claim_held_up_by_postgresql_does_not_make_its_step_stale(deploy):
    site = Site(deploy, RETOMA_STALE_AFTER=4, RETOMA_PARTITIONS=1)
    ended = site.reaches(site.submit(), "completed")["id"]
    process = site.submit(first=["hold:one"], second=["hold:two"])
    site.begun("first", process_id=process)
    blocked_loads = "select from pg_stat_activity where wait_event_type = 'Lock' and query like 'select *%'"
    with holding(site, "lock table processes"):
        # It has left memory, so an event about it needs a load.
        site.produce("processes", ended, RetryRequested(at=now(), process_id=ended).encode())
        site.until(lambda: site.sql(blocked_loads))
        site.open("one")
        site.until(lambda: site.sql(f"{blocked_loads} and now() - query_start > '5 s'"))
    site.until(lambda: "SubProcessDelayed" in site.history(process))
    site.open("two")
    site.counts_reach(completed=2)
    assert site.steps_run(process) == ["first", "second", "third"]


def test_a_password_that_breaks_the_database_url_is_not_shown():
    for password in ("topsecret/x", "topsecret#x", "12/topsecret"):
        ended = run_cli(
            "migrate",
            env={
                "RETOMA_KAFKA": "127.0.0.1:1",
                "RETOMA_DATABASE_URL": f"postgresql://u:{password}@127.0.0.1:1/d",
            },
        )
        assert "percent-encoding" in ended.stderr
        assert "topsecret" not in ended.stderr
