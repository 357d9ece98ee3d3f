import re

import pytest

from retoma.errors import SetupError
from retoma.mqtt import broker_at
from retoma_gateway.config import read_config
from tests.harness import ROOT

TERMINAL = """
[[terminal]]
id = "door-1"
make = "controlid"
url = "http://127.0.0.1"
password = "sécret"
"""
GOOD = 'gateway = "gw1"\n' + TERMINAL


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "gateway.toml").write_bytes(text.encode(encoding))
        return read_config(tmp_path / "gateway.toml")

    return read


def test_a_file_as_people_save_and_type_it_reads_the_same(read, tmp_path):
    clean = read(GOOD)
    assert clean.state == tmp_path / "gw1.versions"
    assert read(GOOD.replace("\n", "\r\n"), "utf-8-sig") == clean
    assert read(GOOD.replace("http://127.0.0.1", " HTTP://127.0.0.1:80/")) == clean
    assert read(GOOD.replace("controlid", "Control iD")).terminals[0][0] is clean.terminals[0][0]
    with pytest.raises(SetupError, match="is not UTF-8"):
        read(GOOD, "cp1252")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (TERMINAL, "gateway: is missing"),
        (GOOD.replace("gw1", "gw/1"), "gateway: String should match"),
        ('gateway = "gw1"', "begins with [[terminal]]"),
        (GOOD.replace("[[terminal]]", "[terminal]"), "begins with [[terminal]]"),
        (GOOD.replace('"sécret"', "sécret"), "line 7"),
        (GOOD.replace('"sécret"', "1234"), "terminal 1 (door-1): password: must be text, in quotes"),
        (GOOD.replace("password", "pasword"), "password: is missing; pasword: is not a known key"),
        (GOOD + "doors = [1]", "doors: is not a known key"),
        (GOOD + "timeout = 0", "timeout: Input should be greater than 0"),
        (GOOD.replace("http://", ""), "url: must look like http://"),
        (GOOD.replace("http://", "http://admin:sécret@"), "with no user or path"),
        (GOOD.replace("0.1", "0.1/login"), "with no user or path"),
        (GOOD + f'certificate_sha256 = "{"0" * 64}"', "needs a url that begins with https://"),
        (GOOD.replace("http:", "https:") + 'certificate_sha256 = "00"', "must be 64 hex digits"),
        (GOOD + TERMINAL, "terminal 2 (door-1): id is the same as that of terminal 1"),
        (GOOD + TERMINAL.replace("door-1", "door-2").replace("0.1", "0.1:80/"), "url is the same"),
        (GOOD.replace("controlid", "acme"), "make must be controlid, hikvision, or module:Class"),
        (GOOD.replace("controlid", "absent:Acme"), "cannot be loaded: No module named 'absent'"),
        (GOOD.replace("controlid", "retoma_gateway.driver:Driver"), "must be a Driver with enroll"),
    ],
)
def test_a_mistake_is_named_and_no_password_is_shown(read, text, complaint):
    with pytest.raises(SetupError, match=re.escape(complaint)) as raised:
        read(text)
    assert "sécret" not in str(raised.value)


def test_the_manuals_file_and_driver_load(read, tmp_path):
    manual = (ROOT / "docs/gateways.md").read_text()
    assert len(read(re.search(r"```toml\n(.*?)```", manual, re.S)[1]).terminals) == 2
    (tmp_path / "acme.py").write_text(re.search(r"```python\n(from retoma_gateway.*?)```", manual, re.S)[1])
    ((driver, terminal),) = read(GOOD.replace("controlid", "acme:Acme") + "floor = 2").terminals
    assert (driver.__name__, terminal.floor) == ("Acme", 2)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("http://user:sécret@127.0.0.1", "must look like"),
        ("mqtt://user:sécret/1@127.0.0.1", "percent-encode"),
        ("mqtt://user:12#sécret@127.0.0.1", "percent-encode"),
        ("mqtt://user:sécret@127.0.0.1?cafile=ca.pem", "only with mqtts://"),
        ("mqtts://user:sécret@127.0.0.1?verify=no", "cafile=PATH"),
        ("mqtts://user:sécret@127.0.0.1?cafile=absent.pem", "No such file"),
        (f"mqtts://user:sécret@127.0.0.1?cafile={__file__}", "cannot be read as PEM"),
    ],
)
def test_a_wrong_broker_url_is_explained(url, complaint):
    with pytest.raises(ValueError, match=complaint) as raised:
        broker_at(url)
    assert "sécret" not in str(raised.value)
