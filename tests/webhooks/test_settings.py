import json
import sys
from types import SimpleNamespace

import pytest

from retoma import Process
from retoma.apps import load_process_types
from retoma.errors import SetupError
from retoma_reception.webhooks import jobs
from retoma_schemas.processes import WEBHOOK
from tests.webhooks.receiver import new_secret

GOOD = {"url": "https://erp.invalid/hidden", "secret": new_secret(), "types": ["process_completed"]}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("RETOMA_KAFKA", "kafka.invalid:9092")
    monkeypatch.setenv("RETOMA_DATABASE_URL", "postgresql://postgres.invalid/retoma")
    monkeypatch.delenv("RETOMA_WEBHOOKS", raising=False)


def test_with_no_webhook_reception_starts_no_job():
    assert jobs(None, ["order"]) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"url": "ftp://erp.invalid/hidden"}, "ERP.URL: .*https://"),
        ({"url": "erp.invalid/hidden"}, "ERP.URL: .*https://"),
        ({"secret": "whsec_hidden"}, "ERP.SECRET.0: .*24 to 64"),
        ({"secret": "hidden and long, but far from being in base64"}, "24 to 64"),
        ({"secret": []}, "ERP.SECRET"),
        ({"types": []}, "name one or more of destination_down, "),
        ({"types": ["order"]}, "name one or more of .*process_completed"),
        ({"process_types": ["ordre"]}, "'erp' names 'ordre', which is not in RETOMA_APP"),
        ({"secrets": "hidden"}, "ERP.SECRETS: Extra"),
    ],
)
def test_a_mistake_is_named_without_its_value(monkeypatch, change, message):
    monkeypatch.setenv("RETOMA_WEBHOOKS", json.dumps({"erp": GOOD | change}))
    with pytest.raises(SetupError, match=message) as raised:
        jobs(None, ["order"])
    assert "hidden" not in str(raised.value)


def test_broken_json_is_not_quoted(monkeypatch):
    monkeypatch.setenv("RETOMA_WEBHOOKS", json.dumps({"erp": GOOD})[:-1])
    with pytest.raises(SetupError, match="not valid JSON") as raised:
        jobs(None, [])
    assert "hidden" not in str(raised.value)


def test_no_application_can_take_the_name_of_deliveries(monkeypatch):
    monkeypatch.setitem(sys.modules, "impostor", SimpleNamespace(process=Process(WEBHOOK)))
    with pytest.raises(SetupError, match="belongs to Retoma"):
        load_process_types(["impostor"])
