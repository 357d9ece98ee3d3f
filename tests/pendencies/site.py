"""A gateway with its devices, in a running deployment."""

import base64
import hashlib
import json
import secrets
from datetime import datetime
from urllib.parse import urlsplit

import httpx
from paho.mqtt import publish
from paho.mqtt.client import MQTTv5

from retoma_simulators.gateway import Gateway
from retoma_simulators.gateway.photos import photo
from tests.harness import until

NAME = "Test Person Ação"
PHOTO = photo(0)
INTERVAL, MIN_AGE = 0.4, 1
QUICK = {"RETOMA_PENDENCY_INTERVAL": INTERVAL, "RETOMA_PENDENCY_MIN_AGE": MIN_AGE}


def digest(photo):
    return hashlib.sha256(photo).hexdigest()


def at(event):
    return datetime.fromisoformat(event["at"]).timestamp()


class Site:
    """Its ids are its own, as tests share deployments and a broker. `gateway` starts disconnected."""

    def __init__(self, deployment, devices):
        self.d, self.id = deployment, f"gw-{secrets.token_hex(4)}"
        self.gateway = Gateway(deployment.env["RETOMA_MQTT_URL"], self.id)
        self.devices = [f"{self.id}-d{number:02}" for number in range(devices)]
        self.person = self.people(1)[0]
        for device in self.devices:
            self.call("PUT", f"/devices/{device}", {"gateway": self.id})

    def people(self, count):
        return [f"{self.id}-employee-{number}" for number in range(count)]

    def call(self, method, path, body=None, **params):
        reply = self.d.http.request(method, f"/v1{path}", json=body, params=params)
        assert reply.is_success, reply.text
        return reply.json()

    def connect(self):
        self.gateway.__enter__()
        until(lambda: self.call("GET", f"/devices/{self.devices[0]}")["gateway_online"])
        return self

    def disconnect(self):
        self.gateway.go_offline()
        until(lambda: self.call("GET", f"/devices/{self.devices[0]}")["gateway_online"] is False)

    def tell(self, behaviour, *arguments, devices=None):
        for device in devices or self.devices:
            self.gateway.set_behaviour(device, behaviour, *arguments)

    def enrol(self, person=None, devices=None, photo=PHOTO, **more):
        """Gives the version, or None if nothing changed."""
        devices = self.devices if devices is None else devices
        body = {"name": NAME, "data": base64.b64encode(photo).decode(), "devices": devices} | more
        changes = self.call("PUT", f"/people/{person or self.person}/templates/face", body)["changes"]
        return changes[0]["version"] if changes else None

    def join(self, device, *groups):
        return self.call("PUT", f"/devices/{device}", {"gateway": self.id, "groups": groups})

    def pendencies(self, **filters):
        return self.call("GET", "/pendencies", gateway=self.id, limit=1000, **filters)["items"]

    def pendency(self, **wanted):
        """Waits for a pendency with these fields."""
        return until(lambda: next((p for p in self.pendencies() if wanted.items() <= p.items()), None))

    def settle(self, *people):
        """Waits until every device has confirmed what was last asked of it."""
        for person in people or [self.person]:
            until(lambda p=person: all(d["confirmed"] for d in self.call("GET", f"/people/{p}")["devices"]))

    def held(self, device):
        return {item["person"]: item["sha256"] for item in self.gateway.holdings().get(device, [])}

    def events(self, kind, **wanted):
        wanted["type"] = kind
        return [e for e in self.d.records("pendencies", self.id) if wanted.items() <= e.items()]

    def notifications(self, kind):
        mine = [n for n in self.d.records("notifications") if n["type"] == kind and self.id in json.dumps(n)]
        return list({notification["id"]: notification for notification in mine}.values())

    def say(self, channel, body, retain=False):
        """Publishes as the gateway."""
        url = urlsplit(self.d.env["RETOMA_MQTT_URL"])
        publish.single(
            f"retoma/gateways/{self.id}/{channel}",
            body if isinstance(body, bytes) else json.dumps(body),
            qos=1,
            retain=retain,
            hostname=url.hostname,
            port=url.port,
            auth={"username": url.username, "password": url.password},
            protocol=MQTTv5,
        )

    def ack(self, device, version, person=None, error=None):
        result = {"device": device, "version": version, "ok": error is None, "error": error}
        self.say("acks", {"person": person or self.person, "kind": "face", "results": [result]})

    def metric(self, sample):
        """From the pendency service."""
        (service,) = [child for child in self.d.children if child.name == "pendency"]
        lines = httpx.get(f"{service.url}/metrics", trust_env=False).text.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{sample} "))

    def let_rounds_pass(self):
        """Returns once another gateway's pendency has gone through all of its retries."""
        witness = Site(self.d, 1)
        witness.enrol()
        witness.pendency(gave_up=True)
