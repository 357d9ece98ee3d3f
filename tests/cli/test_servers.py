import asyncio
import os
import queue

import asyncpg
import psutil
import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion


def create_topic(deployment, name):
    admin = AdminClient({"bootstrap.servers": deployment.env["RETOMA_KAFKA"]})
    for created in admin.create_topics([NewTopic(f"{deployment.prefix}.{name}", 1)]).values():
        created.result(60)


def mqtt_accepts(servers, user=None, password=None):
    client, answers = Client(CallbackAPIVersion.VERSION2), queue.Queue()
    client.username_pw_set(user, password)
    client.on_connect = lambda _client, _data, _flags, reason, _properties: answers.put(reason)
    client.connect("127.0.0.1", servers.mosquitto.port)
    while answers.empty():
        client.loop(0.1)
    client.disconnect()
    return not answers.get().is_failure


def mqtt_password(servers):
    return servers.mosquitto.url.split(":")[2].partition("@")[0]


def test_kafka_carries_a_message_of_three_megabytes(deploy):
    deployment = deploy(migrate=False)
    create_topic(deployment, "large")
    deployment.produce("large", "key", {"text": "x" * (3 << 20)})
    assert deployment.records("large") == [{"text": "x" * (3 << 20)}]


def test_postgres_flushes_speaks_utf8_and_wants_its_password(deploy, servers):
    query = "select current_setting('fsync') as fsync, current_setting('server_encoding') as encoding"
    assert deploy(migrate=False).sql(query) == [{"fsync": "on", "encoding": "UTF8"}]
    with pytest.raises(asyncpg.InvalidPasswordError):
        asyncio.run(asyncpg.connect(servers.postgres.url("postgres"), password="wrong"))


def test_mosquitto_wants_its_password(servers):
    assert mqtt_accepts(servers, "retoma", mqtt_password(servers))
    assert not mqtt_accepts(servers, "retoma", "wrong")
    assert not mqtt_accepts(servers)


def test_postgres_and_mosquitto_never_run_as_root(local_servers):
    for server in (local_servers.postgres, local_servers.mosquitto):
        user = psutil.Process(server.pid).uids().effective
        assert user != 0
        assert os.geteuid() in (0, user)


def test_killed_servers_come_back_on_their_ports_with_their_data(deploy, private_servers):
    servers = private_servers()
    deployment = deploy(servers=servers, migrate=False)
    create_topic(deployment, "kept")
    deployment.produce("kept", "key", {"n": 1})
    deployment.sql("create table kept as select 1 as n")

    for server in servers.all:
        server.freeze()
        deployment.until(lambda server=server: psutil.Process(server.pid).status() == psutil.STATUS_STOPPED)
        server.kill()
    servers.start()

    assert deployment.records("kept") == deployment.sql("select n from kept") == [{"n": 1}]
    assert mqtt_accepts(servers, "retoma", mqtt_password(servers))


def test_three_brokers_form_one_cluster_that_outlives_one_of_them(deploy, private_servers):
    servers = private_servers(brokers=3)
    deployment = deploy(servers=servers, migrate=False)
    create_topic(deployment, "kept")
    deployment.produce("kept", "key", {"n": 1})
    admin, topic = AdminClient({"bootstrap.servers": servers.kafka.address}), f"{deployment.prefix}.kept"
    partition = admin.list_topics(topic, timeout=30).topics[topic].partitions[0]
    assert sorted(partition.replicas) == [1, 2, 3]

    servers.brokers[partition.leader - 1].kill()
    deployment.produce("kept", "key", {"n": 2})
    assert deployment.records("kept") == [{"n": 1}, {"n": 2}]
