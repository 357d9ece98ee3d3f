import asyncio
import json
from types import SimpleNamespace

from retoma.webhooks import Webhook
from retoma_reception.problems import unavailable
from retoma_reception.webhooks import Relay
from tests.webhooks.receiver import new_secret


def test_a_delivery_that_is_offered_again_has_a_new_id_and_the_same_key():
    """The first offer may still be queued, and one id twice in a commit would store its labels twice."""
    offers = []

    async def store(submissions):
        offers.extend((each.id, each.key, each.labels) for each in submissions)
        if len(offers) == 1:
            raise unavailable("PostgreSQL")

    webhook = Webhook(url="http://127.0.0.1/", secret=new_secret(), types=["destination_up"])
    notification = json.dumps({"type": "destination_up", "id": "erp:1", "at": "2030-01-01T00:00:00Z"})
    record = SimpleNamespace(value=notification.encode, key=lambda: b"erp")
    relay = Relay(None, {"erp": webhook}, SimpleNamespace(store=store))
    asyncio.run(relay._relay([(record, ["erp"])]))
    first, second = offers
    assert first[0] != second[0]
    assert first[1:] == second[1:]
    assert ("about", "erp") in second[2]
