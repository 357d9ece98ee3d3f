-- name: load
select * from processes where id = any($1::uuid[])

-- name: last_key
select id from processes order by id desc limit 1

-- name: load_active
select * from processes where partition = $1 and status in (1, 2) and due_at is null

-- name: save
with history as (
    insert into process_history select * from unnest($2::process_history[]) on conflict do nothing
)
insert into processes select * from unnest($1::processes[])
on conflict (id) do update set
    status = excluded.status, revision = excluded.revision, updated_at = excluded.updated_at, size = excluded.size,
    steps = excluded.steps, results = excluded.results, step = excluded.step, attempt = excluded.attempt,
    failures = excluded.failures, crashes = excluded.crashes, error = excluded.error,
    destination = excluded.destination, due_at = excluded.due_at, claim = excluded.claim,
    worker = excluded.worker, started_at = excluded.started_at, timeout = excluded.timeout,
    alone = excluded.alone, cancellable = excluded.cancellable, cancel_requested = excluded.cancel_requested,
    reason = excluded.reason, awaiting = excluded.awaiting, signals = excluded.signals, waits = excluded.waits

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

-- name: take_in_again
-- If the log has lost a process, the contingency job announces it again.
insert into intake
select id, type, received_at from documents where not exists (select from processes where id = documents.id)
on conflict do nothing
