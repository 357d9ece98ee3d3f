from retoma.ownership import PATIENCE, Fate, Ownership
from retoma_schemas.base import now
from retoma_schemas.ownership import PartitionClaimed, PartitionReleased


def claimed(worker, epoch):
    return PartitionClaimed(at=now(), worker=worker, epoch=epoch)


def released(worker, *finishing):
    return PartitionReleased(at=now(), worker=worker, finishing=finishing)


MINE = claimed("me", 5)


def given(*events, after_outage=False):
    ownership = Ownership("me", 5, "old", 3, after_outage)
    for event in events:
        ownership.fold(event)
    return ownership


def test_a_partition_is_ours_from_our_claim_until_a_higher_one():
    assert not given().is_mine
    assert given(MINE, claimed("late", 4), released("old")).is_mine
    assert given(MINE, claimed("new", 6)).is_lost


def test_a_claim_behind_the_logs_epoch_is_refused():
    assert given(claimed("ahead", 9), MINE).is_lost


def test_a_predecessor_that_left_no_word_died():
    assert given(MINE).fate("old", "p") is Fate.DIED


def test_after_an_outage_a_silent_predecessor_is_waited_for():
    assert given(*[MINE] * PATIENCE, after_outage=True).fate("old", "p") is Fate.FINISHING
    assert given(*[MINE] * (PATIENCE + 1), after_outage=True).fate("old", "p") is Fate.DIED


def test_a_hand_over_covers_only_the_work_that_it_names_and_only_while_it_is_repeated():
    handed = (released("old", "p"), *[MINE] * (PATIENCE - 1))
    assert given(*handed).fate("old", "other") is Fate.LET_GO
    assert given(*handed, *handed).fate("old", "p") is Fate.FINISHING
    assert given(*handed, MINE).fate("old", "p") is Fate.DIED
