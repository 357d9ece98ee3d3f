-- name: find
select found.*, array(select array[name, value] from labels where process_id = found.id) as labels
from (
    select id, type, status, step, attempt, error, case when status = 3 then results end as results,
        cancellable, awaiting, reason, created_at, updated_at, due_at
    from processes
    where id = any($1::uuid[])
    union all
    select id, type, 1, null, 0, null, null, true, null, null, received_at, received_at, null
    from documents
    where id = any($1::uuid[]) and not exists (select from processes where processes.id = documents.id)
) as found
order by id desc

-- name: details
select idempotency_key, nullif(destination, '') as destination, cancel_requested, revision, steps, results, signals,
    array(
        select distinct files.name from labels join files on files.name = labels.value
        where process_id = $1 and files.type = documents.type
    ) as files
from (select $1::uuid as id) as asked left join documents using (id) left join processes using (id)

-- name: signals
select signals from processes where id = $1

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
        where n > 0 and status = any($1::smallint[]) and type = coalesce($2::text, type)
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
        where 1 = any($1) and type = coalesce($2, type) and id < $3
        order by id desc
        limit $4
    )
) as found
order by id desc
limit $4

-- name: plan_each_time
-- A label may name one process or a million, and so may a status: the search starts from the rarer.
set local plan_cache_mode = force_custom_plan

-- name: search
-- Hops through the names that have this value, and through the types, so that each lookup has an index.
with recursive names as (
    select min(name) as name from labels where value = $5
    union all
    select (select min(name) from labels where value = $5 and name > names.name) from names where name is not null
), types as (
    select min(type) as type from documents where idempotency_key is not null
    union all
    select (select min(type) from documents where idempotency_key is not null and type > types.type)
    from types where type is not null
), unique_hits as (
    select $6::uuid as id
    union all
    select id from types join documents using (type) where idempotency_key = $5
), wanted as not materialized (
    select id, size from processes
    where status = any($1::smallint[]) and ($2::text is null or type = $2) and id < $3
    union all
    select id, 0 from intake where 1 = any($1) and ($2 is null or type = $2) and id < $3
)
select wanted.* from unique_hits, lateral (select * from wanted where id = unique_hits.id limit 1) as wanted
union
select labelled.* from names, lateral (
    select wanted.* from labels join wanted on id = process_id
    where value = $5 and name = names.name and process_id < $3
    order by process_id desc
    limit $4
) as labelled
order by id desc
limit $4

-- name: oldest_waiting
select oldest.id
from (select distinct type from process_counts where status = 1 and n > 0) as kind,
lateral (select id from processes where status = 1 and type = kind.type order by id limit 1) as oldest
union all
(select id from intake order by id limit 1)
order by id
limit 1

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
