"""What was stored before there were groups means the same afterwards."""

import hashlib

from retoma import migrate
from tests.harness.deployment import Deployment
from tests.pendencies.site import NAME, PHOTO


def test_templates_stay_on_their_devices_and_earlier_deletions_are_listed(servers, tmp_path, monkeypatch):
    d = Deployment(servers, tmp_path)
    try:
        with monkeypatch.context() as released:
            released.setattr(migrate, "MIGRATIONS", {n: f for n, f in migrate.MIGRATIONS.items() if n <= 4})
            d.migrate()
        d.sql("insert into devices values ('door', 'gw'), ('gate', 'gw')")
        d.sql("insert into people values ('p', $1)", NAME)
        d.sql("insert into templates values ('p', 'face', $1, $2)", hashlib.sha256(PHOTO).digest(), PHOTO)
        for row in (("door", "gw", "enroll"), ("gate", "gw", "remove"), ("gone", None, "remove")):
            d.sql("insert into placements values ('p', 'face', $1, $2, $3, nextval('versions'))", *row)
        d.migrate()
        d.start("reception")

        resynced = [d.http.post(f"/v1/devices/{device}/resync").json() for device in ("door", "gate")]
        assert [(each["enrolments"], each["removals"]) for each in resynced] == [(1, 0), (0, 1)]
        assert d.http.get("/v1/deleted-devices").json()["items"] == [
            {"id": "gone", "gateway": None, "deleted_at": None, "templates_left": 1}
        ]
    finally:
        d.close()
