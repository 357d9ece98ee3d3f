-- name: find
select id, type, status, step, attempt, error, case when status = 3 then results end as results, cancellable,
    created_at, updated_at, due_at
from processes
where id = any($1::uuid[])
union all
select id, type, 1, null, 0, null, null, true, received_at, received_at, null
from documents
where id = any($1::uuid[]) and not exists (select from processes where processes.id = documents.id)
order by id desc

-- name: counts
select type, status, sum(n)::bigint as n
from (
    select type, status, n from process_counts
    union all
    select type, 1, count(*) from intake group by type
) as counted
group by type, status

-- name: list
-- The newest few of each status and type, merged: one index serves every filter, at any size.
select id, size
from (
    select newest.*
    from (
        select distinct status, type from process_counts
        where n > 0 and status = coalesce($1::smallint, status) and type = coalesce($2::text, type)
    ) as kind,
    lateral (
        select id, size from processes
        where status = kind.status and type = kind.type and id < $3
        order by id desc
        limit $4
    ) as newest
    union all
    (
        select id, 0 from intake
        where coalesce($1, 1) = 1 and type = coalesce($2, type) and id < $3
        order by id desc
        limit $4
    )
) as found
order by id desc
limit $4

-- name: history
select last_revision, events from process_history
where process_id = $1 and last_revision > $2
order by last_revision
limit $3

-- name: document
select type, body from documents where id = $1

-- name: file
select media_type, body from files where type = $1 and name = $2

-- name: position
select next_offset from positions where topic = 'processes' and partition = $1
