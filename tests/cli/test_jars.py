import pytest

from retoma.errors import SetupError
from retoma_cli.local import jars

# Stands in for Maven Central: puts a file where jgo would.
FETCH = "import os, shutil; os.mkdir(os.environ['M2_REPO']); shutil.copy({!r}, os.environ['M2_REPO'])"


@pytest.fixture
def damaged(tmp_path, monkeypatch):
    """A cache whose first jar is damaged. Gives that jar and the sound one."""
    sound = jars.kafka_jars()
    cache = tmp_path / "retoma" / sound[0].parent.name
    cache.mkdir(parents=True)
    for jar in sound[1:]:
        (cache / jar.name).symlink_to(jar)
    (cache / sound[0].name).write_text("damaged")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return cache / sound[0].name, sound[0]


def test_a_damaged_jar_is_fetched_again(damaged, monkeypatch):
    jar, sound = damaged
    monkeypatch.setattr(jars, "DOWNLOAD", FETCH.format(str(sound)))
    assert jar in jars.kafka_jars()
    assert jar.read_bytes() == sound.read_bytes()


def test_a_download_with_another_checksum_is_refused(damaged, monkeypatch):
    jar, _ = damaged
    monkeypatch.setattr(jars, "DOWNLOAD", FETCH.format(str(jar)))
    with pytest.raises(SetupError, match=f"no {jar.name} with the SHA-256"):
        jars.kafka_jars()


def test_a_failed_download_names_its_cause(damaged, monkeypatch):
    monkeypatch.setattr(jars, "DOWNLOAD", "raise ConnectionError('no network')")
    with pytest.raises(SetupError, match="Maven Central: ConnectionError: no network"):
        jars.kafka_jars()
