"""The fold's short cuts give the states that parsing and loading everything would."""

from collections import namedtuple

from hypothesis import given, settings
from hypothesis import strategies as st

from retoma.engine.endings import storable
from retoma.engine.rules import evolve
from retoma.fold import Fold, Partition
from retoma.ownership import Ownership
from retoma_processor.projection import PROCESSES
from retoma_schemas import processes as events
from tests.rules.test_process_rules import AT, cancel, completed, created, failed, retry, signal, started

IDS = [f"{digit * 8}-0000-7000-8000-000000000000" for digit in "09af"]
EVENTS = [created, started(), completed(continues=False), failed(), retry, signal(), cancel]
Record = namedtuple("Record", "partition offset value topic")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def record(offset, event):
    return Record(lambda: 0, lambda: offset, event.encode, lambda: "processes")


def take_over(table, offset):
    active = {key: state for key, state in table.items() if PROCESSES.is_active(state)}
    ownership = Ownership("a", 1, "a", 1)
    return Partition(0, 1, ownership, offset, 0, active, max(table, default=""), anchored=True)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.lists(st.tuples(st.sampled_from(IDS), st.sampled_from(EVENTS)), max_size=5),
            st.sampled_from(["go on", "write", "hand over"]),
        )
    )
)
def test_no_stored_process_is_taken_for_a_new_one_in_any_order_of_ids(batches):
    fold, table, expected = Fold(PROCESSES), {}, {}
    partition = take_over(table, 0)
    for batch, then in [*batches, ([], "write")]:
        log = [event.model_copy(update={"process_id": key}) for key, event in batch]
        for event in log:
            if state := evolve(expected.get(event.key), event, "a"):
                expected[event.key] = state
        parsed = fold.parse([record(*each) for each in enumerate(log, partition.next_offset)], {0: partition})
        fold.apply(parsed, {key: table[key] for key in parsed.missing if key in table})
        if then != "go on":
            snapshots = fold.snapshot([partition])
            table |= {key: change.after for each in snapshots for key, change in each.changes.items()}
            fold.evict(snapshots)
        if then == "hand over":
            partition = take_over(table, partition.next_offset)
    assert table == expected


def test_a_process_with_the_highest_id_yet_needs_no_load():
    log = [events.ProcessCreated.of(key, "order", b"{}", AT) for key in (IDS[1], IDS[3], IDS[2])]
    parsed = Fold(PROCESSES).parse([record(*each) for each in enumerate(log)], {0: take_over({}, 0)})
    assert parsed.missing == [IDS[2]]


@settings(derandomize=True, deadline=None)
@given(JSON)
def test_an_owners_own_event_is_what_any_other_reader_parses_from_it(value):
    event = completed().model_copy(update={"result": storable(value, events.MAX_RESULT)[0]})
    partition = take_over({}, 0)
    partition.echoes[event.encode()] = event
    parsed = Fold(PROCESSES).parse([record(0, event), record(1, event)], {0: partition})
    echoed, read = (entry[-1] for entry in parsed.entries)
    assert echoed is event
    # Python itself takes 1, 1.0 and True to be equal.
    assert (read, repr(read.result)) == (event, repr(event.result))
    assert not partition.echoes
