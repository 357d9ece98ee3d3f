"""What version 0.3.0 began to store: an enrolment that waits for the removal of an erased id's template."""

import base64

PERSON, DOOR = "employee-7", "offline"
NEW_CARD = b"the next holder's card"


def enrol_again(site):
    """While the door, which holds the old card, cannot be reached."""
    site.http.delete(f"/v1/people/{PERSON}").raise_for_status()
    template = {"name": "Test Person", "data": base64.b64encode(NEW_CARD).decode(), "devices": [DOOR]}
    site.http.put(f"/v1/people/{PERSON}/templates/card", json=template).raise_for_status()


def check_the_removal_went_first(gateway):
    actions = [message["action"] for message in gateway.messages if message["person"] == PERSON]
    assert actions == sorted(actions, reverse=True)
    assert set(actions) == {"remove", "enroll"}
