"""The pure parts of deciding what to send: a round's share, pacing and presence."""

from collections import Counter

import pytest

from retoma.fold import Partition
from retoma_pendency.pace import MAX_UNREAD, Pace
from retoma_pendency.presence import Presence
from retoma_pendency.retrier import Due, choose
from retoma_pendency.rules import DeliveryKey, Gateway
from retoma_pendency.station import Station
from retoma_schemas.mqtt import Status
from tests.pendencies import events

PATIENCE = 30


@pytest.mark.parametrize(
    ("batch", "due", "chosen"),
    [
        (10, {"enroll": 25}, {"enroll": 10}),
        (10, {"enroll": 25, "remove": 4}, {"enroll": 6, "remove": 4}),
        (10, {"enroll": 25, "backed off": 25}, {"enroll": 5, "backed off": 5}),
        (10, {"backed off": 25}, {"backed off": 5}),
        (10, {"backed off": 25, "remove": 8}, {"backed off": 2, "remove": 8}),
        (1, {"backed off": 2}, {"backed off": 1}),
        (1, {"backed off": 2, "enroll": 1}, {"enroll": 1}),
    ],
)
def test_removals_go_first_and_those_that_back_off_take_at_most_half_a_round(batch, due, chosen):
    messages = [
        Due(sort, "enroll" if sort == "enroll" else "remove", sort == "backed off", [])
        for sort in Counter(due).elements()
    ]
    assert Counter(message.key for message in choose(messages, batch)) == chosen


def paced(window, devices, messages):
    pace = Pace(window, PATIENCE)
    for number in range(messages):
        pace.sent(number, [(device, 1) for device in devices], now=0)
    return pace


def test_a_message_waits_whole_for_its_slowest_device():
    pace = paced(2, ["fast", "slow"], 2)
    pace.answered(0, "fast", now=1)
    assert pace.allows(["fast"], now=1)
    assert not pace.allows(["fast", "slow"], now=1)

    pace.answered(0, "slow", now=2)
    assert pace.allows(["fast", "slow"], now=2)


def test_a_dead_device_stops_holding_up_the_others():
    pace = paced(2, ["alive", "dead"], 2)
    pace.answered(0, "alive", now=1)
    assert pace.allows(["alive", "dead"], now=PATIENCE)
    assert not pace.allows(["dead"], now=PATIENCE)


def test_a_silent_gateway_with_many_devices_does_not_overflow_the_brokers_queue():
    pace = Pace(50, PATIENCE)
    for number in range(MAX_UNREAD):
        pace.sent(number, [(f"door-{number}", 1)], now=0)
    assert not pace.allows(["another"], now=1000)

    pace.answered(0, "door-0", now=1000)
    assert pace.allows(["another"], now=1000)


def test_a_message_in_a_slow_devices_queue_is_not_retried_but_one_that_it_skipped_is():
    pace = paced(5, ["slow"], 3)
    pace.answered(1, "slow", now=100)
    assert pace.is_queued(2, "slow", now=101)
    assert not pace.is_queued(0, "slow", now=101)
    assert not pace.is_queued(2, "slow", now=100 + PATIENCE)


def test_a_backlog_is_looked_for_until_the_table_has_caught_up_with_the_log():
    partition = Partition(0, 1, ownership=None, next_offset=0, checksum=0, states={})
    partition.next_offset = 10
    station = Station("gw", partition, 50, PATIENCE)
    station.begin_scan(now=100)
    station.scanned(has_more=False, deliveries={})
    assert station.wants_scan(now=100)

    partition.written_offset = 10
    station.begin_scan(now=100)
    station.scanned(has_more=False, deliveries={})
    assert not station.wants_scan(now=1000)


def test_a_scan_looks_past_the_sends_that_the_table_does_not_know_of_yet():
    key, sent = DeliveryKey("gw", "employee-17", "face"), events.sent(1, 0)
    partition = Partition(0, 1, None, 0, 0, states={key: events.given(events.created(1), sent)})
    station = Station("gw", partition, 50, PATIENCE)
    usual, partition.next_offset = station.begin_scan(now=0), 10
    station.observe(key, sent, partition.states[key], now=0)
    assert station.begin_scan(now=0) == usual + 1
    assert not station.may_lack(key, "enroll")

    partition.written_offset = 10
    assert station.begin_scan(now=0) == usual


@pytest.mark.parametrize("change", ["answers", "falls silent", "is blocked", "is taken off the message"])
def test_a_message_that_waits_for_a_slow_device_goes_once_that_device(change):
    partition = Partition(0, 1, None, 0, 0, states={})
    station, clock = Station("gw", partition, 1, PATIENCE), 0
    first, second = (DeliveryKey("gw", person, "face") for person in ("first", "second"))
    alone, both = events.created(1), events.created(1, devices=["door", "gate"])
    station.scanned(False, {first: events.given(alone), second: events.given(both)})
    assert [send.key for send in station.next_sends(clock)] == [first]
    assert not list(station.next_sends(clock))

    if change == "answers":
        station.observe(first, events.ack(1), events.given(alone, events.ack(1)), clock)
    elif change == "falls silent":
        clock = PATIENCE
    elif change == "is blocked":
        partition.states["gw"] = Gateway(blocked={"door": "device_full"})
    else:
        station.observe(second, events.retired(1), events.given(both, events.retired(1)), clock)
    assert [send.key for send in station.next_sends(clock)] == [second]


def test_overdue_removals_are_paced_on_reconnecting_but_keep_no_place_on_a_silent_device():
    back = Gateway(online=True, online_since=events.START.replace(year=2027))
    station = Station("gw", Partition(0, 1, None, 0, 0, states={"gw": back}), 2, PATIENCE)
    overdue = events.given(events.created(1, "remove"), events.sent(1, 0), events.exhausted(1, 1))
    station.scanned(False, {DeliveryKey("gw", f"employee-{n}", "face"): overdue for n in range(5)})

    first = list(station.next_sends(now=0))
    assert len(first) == 2
    for send in first:
        station.observe(send.key, events.sent(1, 1), overdue, now=0)
    assert not list(station.next_sends(now=1))
    station.release_overdue(now=20)
    assert len(list(station.next_sends(now=20))) == 2


def test_a_gateway_has_been_away_if_the_broker_was_until_it_is_heard_live():
    presence, recorded, online = Presence(), Gateway(online=True), Status(online=True)

    def changes(retained):
        presence.hear("gw", online, retained, now=0)
        return [status.online for status in presence.take_changes("gw", recorded, now=0)]

    assert changes(retained=False) == []
    presence.lose_broker()
    assert changes(retained=True) == [False, True]
    assert presence.take_changes("gw", recorded, now=0) == []
    assert changes(retained=False) == [False, True]
    assert changes(retained=False) == []


def test_a_gateway_is_offline_after_three_missed_heartbeats_whatever_the_broker_retains():
    presence, beat = Presence(), Status(online=True, heartbeat=10)
    presence.hear("gw", beat, retained=False, now=0)
    presence.hear("gw", beat, retained=True, now=25)
    assert presence.of("gw", Gateway(), now=29) == (True, 10)
    assert presence.of("gw", Gateway(), now=30) == (False, 10)


def test_a_retained_status_does_not_revive_a_gateway_that_had_lapsed():
    presence, lapsed = Presence(), Gateway(online=False, heartbeat=10)
    presence.hear("gw", Status(online=True, heartbeat=10), retained=True, now=0)
    assert presence.of("gw", lapsed, now=0) == (False, 10)


@pytest.mark.parametrize(
    ("recorded", "online"),
    [(Gateway(), None), (Gateway(False), False), (Gateway(True), True), (Gateway(True, 10), False)],
)
def test_a_gateway_that_has_not_been_heard_is_judged_by_the_log(recorded, online):
    assert Presence().of("gw", recorded, now=0)[0] is online


def test_a_gateway_whose_status_the_broker_lost_before_this_service_started_is_in_doubt():
    presence, recorded = Presence(), Gateway(online=True)
    presence.hear("kept", Status(online=True), retained=True, now=0)
    for gateway in ("kept", "lost"):
        assert presence.take_changes(gateway, recorded, now=0) == []
        assert presence.is_in_doubt(gateway, recorded) is (gateway == "lost")

    presence.answered("lost")
    presence.take_changes("lost", recorded, now=0)
    assert not presence.is_in_doubt("lost", recorded)


def test_a_gateway_that_left_and_returned_before_the_log_was_told_has_been_away():
    presence = Presence()
    for online in (False, True):
        presence.hear("gw", Status(online=online), retained=False, now=0)
        presence.note_absence("gw")
    assert [status.online for status in presence.take_changes("gw", Gateway(True), now=0)] == [False, True]


def test_a_place_that_frees_up_does_not_have_the_whole_queue_weighed(monkeypatch):
    station, weighed = Station("gw", Partition(0, 1, None, 0, 0, states={}), 1, PATIENCE), []
    delivery = events.given(events.created(1, devices=["door", "gate"]))
    station.scanned(False, {DeliveryKey("gw", f"employee-{n}", "face"): delivery for n in range(100)})
    (first,), pace = station.next_sends(now=0), station.paces["enroll"]
    allows = pace.allows
    monkeypatch.setattr(pace, "allows", lambda *arguments: weighed.append(1) or allows(*arguments))
    for device, sends in (("door", 0), ("gate", 1)):
        pace.answered(first.key, device, now=1)
        assert len(list(station.next_sends(now=1))) == len(weighed) == sends


@pytest.mark.parametrize(("action", "first"), [("enroll", "earlier"), ("remove", "later")])
def test_what_was_in_flight_goes_ahead_of_the_backlog_unless_it_is_overdue(action, first):
    back = Gateway(online=True, online_since=events.START.replace(year=2027))
    station = Station("gw", Partition(0, 1, None, 0, 0, states={"gw": back}), 1, PATIENCE)
    history = [events.created(1, action), events.sent(1, 0), *[events.exhausted(1, 1)] * (action == "remove")]
    station.scanned(False, {DeliveryKey("gw", "later", "face"): events.given(events.created(2, action))})
    station.scanned(False, {DeliveryKey("gw", "earlier", "face"): events.given(*history)})
    assert [send.key.person for send in station.next_sends(now=0)] == [first]
