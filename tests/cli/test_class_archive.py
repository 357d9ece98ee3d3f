from contextlib import closing

import pytest

from retoma_cli.local import class_archive, kafka
from retoma_cli.local.folder import DataFolder
from retoma_cli.local.jars import kafka_jars


@pytest.fixture
def load_kafka(tmp_path):
    """Gives Java's line on where it found one of Kafka's classes."""

    def load():
        with closing(DataFolder(tmp_path / "data")) as folder:
            broker = kafka.Kafka(folder)
            broker.run_java("Kafka", "-Xlog:class+load", "kafka.Kafka", "--version")
        return next(line for line in broker.log.read_text().splitlines() if " kafka.Kafka " in line)

    class_archive.prepare(kafka_jars())
    return load


def test_kafka_loads_its_classes_from_the_archive(load_kafka):
    assert load_kafka().endswith("source: shared objects file")


def test_kafka_goes_without_a_damaged_archive(load_kafka, tmp_path, monkeypatch):
    sound = kafka.archive_path().read_bytes()
    third = len(sound) // 3
    (tmp_path / "damaged").write_bytes(sound[:third] + bytes(third) + sound[2 * third :])
    monkeypatch.setattr(kafka, "archive_path", lambda: tmp_path / "damaged")
    assert load_kafka().endswith(".jar")
