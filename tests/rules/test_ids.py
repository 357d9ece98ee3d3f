from collections import Counter

from confluent_kafka import murmur2

from retoma_reception.ids import RUN, Ids


def test_ids_sort_by_time_and_come_in_runs_that_spread_over_the_partitions():
    ids = Ids(2)
    drawn = [ids.draw() for _ in range(4 * RUN)]
    assert drawn == sorted(set(drawn))
    partitions = [murmur2(each.encode(), 2) for each in drawn]
    assert partitions[: RUN + 1] == [0] * RUN + [1]
    assert Counter(partitions) == {0: 2 * RUN, 1: 2 * RUN}
