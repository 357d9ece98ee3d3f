-- name: load
select * from processes where id = any($1::uuid[])

-- name: load_active
select * from processes where partition = $1 and status in (1, 2) and due_at is null

-- name: save
-- The arrays come in the order of ProcessState's fields, then the partition and the new history.
with changed as (
    select * from unnest(
        $1::uuid[], $2::text[], $3::timestamptz[], $4::timestamptz[], $5::int[], $6::smallint[], $7::int[],
        $8::json[], $9::json[], $10::text[], $11::int[], $12::int[], $13::int[], $14::text[], $15::text[],
        $16::timestamptz[], $17::int[], $18::text[], $19::timestamptz[], $20::float8[], $21::bool[],
        $22::bool[], $23::bool[], $24::int[], $25::json[]
    ) as changed (
        id, type, created_at, updated_at, size, status, revision,
        steps, results, step, attempt, failures, crashes, error, destination,
        due_at, claim, worker, started_at, timeout, alone,
        cancellable, cancel_requested, partition, events
    )
), history as (
    insert into process_history select id, revision, events from changed on conflict do nothing
)
insert into processes
select id, partition, type, status, revision, created_at, updated_at, size, steps, results, step, attempt,
    failures, crashes, error, destination, due_at, claim, worker, started_at, timeout, alone, cancellable,
    cancel_requested
from changed
on conflict (id) do update set
    status = excluded.status, revision = excluded.revision, updated_at = excluded.updated_at, size = excluded.size,
    steps = excluded.steps, results = excluded.results, step = excluded.step, attempt = excluded.attempt,
    failures = excluded.failures, crashes = excluded.crashes, error = excluded.error,
    destination = excluded.destination, due_at = excluded.due_at, claim = excluded.claim,
    worker = excluded.worker, started_at = excluded.started_at, timeout = excluded.timeout,
    alone = excluded.alone, cancellable = excluded.cancellable, cancel_requested = excluded.cancel_requested

-- name: count
with projected as (
    delete from intake where id = any($5::uuid[])
)
insert into process_counts
select * from unnest($1::int[], $2::text[], $3::smallint[], $4::bigint[]) as moved (partition, type, status, n)
where n <> 0
on conflict (partition, type, status) do update set n = process_counts.n + excluded.n

-- name: clear
delete from processes;
delete from process_history;
delete from process_counts
