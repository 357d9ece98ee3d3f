"""A photo is delivered until each terminal confirms, or Retoma says why not."""

import base64
from typing import Any

from retoma_cli.demo.stage import Stage, claim, eventually
from retoma_cli.dev import GATEWAY
from retoma_simulators.gateway.photos import photo

PERSON = "employee-17"
DOORS = [f"door-{number}" for number in range(1, 11)]
ERRING, SILENT = DOORS[-2:]
PHOTO = photo(PERSON, size=60_000)


def play(stage: Stage) -> None:
    print(f"\nEnrolling a face on {len(DOORS)} terminals behind one gateway")
    api, gateway = stage.api, stage.gateway
    for door in DOORS:
        api.send("PUT", f"/devices/{door}", {"gateway": GATEWAY})
    gateway.send("PUT", f"/devices/{ERRING}", {"behaviour": "fail", "code": "no_face"})
    gateway.send("PUT", f"/devices/{SILENT}", {"behaviour": "silent"})

    def messages() -> list[set[str]]:
        return [
            {target["device"] for target in each["targets"]} for each in gateway.get("/messages")["items"]
        ]

    def pendencies() -> dict[str, Any]:
        return {pendency["device"]: pendency for pendency in api.get("/pendencies")["items"]}

    def given_up() -> set[str]:
        told = (each for each in stage.notifications() if each["type"] == "facial_enroll_giveup")
        return {each["pendency"]["device"] for each in told if each["person"] == {"id": PERSON}}

    template = {"name": "Test Person", "data": base64.b64encode(PHOTO).decode(), "devices": DOORS}
    api.send("PUT", f"/people/{PERSON}/templates/face", template)
    claim(
        f"One MQTT message carried the photo to all {len(DOORS)}.", eventually(messages)[:1] == [set(DOORS)]
    )
    claim(
        f"{len(DOORS) - 2} acked, and their pendencies are gone.",
        eventually(lambda: pendencies().keys() == {ERRING, SILENT})
        and {door for door, held in gateway.get("/devices").items() if held} >= set(DOORS[:-2]),
    )
    instructions = eventually(lambda: pendencies()[ERRING]["instructions"])
    claim(
        f'{ERRING} answered no_face. Its pendency stays: "{instructions}"',
        instructions and pendencies()[ERRING]["error"]["code"] == "no_face",
    )
    eventually(lambda: pendencies()[SILENT]["gave_up"])
    claim(
        f"{SILENT} stayed silent, and was retried 3 times.",
        pendencies()[SILENT]["retries"] == 3 and messages()[1:] == [{SILENT}] * 3,
    )
    claim(
        "Both were given up, each with a facial_enroll_giveup event in Kafka.",
        all(pendency["gave_up"] for pendency in pendencies().values())
        and eventually(lambda: given_up() == {ERRING, SILENT}),
    )
    api.send("DELETE", f"/devices/{SILENT}")
    claim(
        f"{SILENT} was deleted, and the garbage collector removed its pendency.",
        eventually(lambda: pendencies().keys() == {ERRING}),
    )
