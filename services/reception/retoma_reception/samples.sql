-- name: store_counts
insert into process_samples values ($1, $2, $3, $4, $5) on conflict do nothing

-- name: store_calls
-- Each reception reads every tally, so the one that has read the most is right.
insert into destination_samples as stored values ($1, $2, $3, $4)
on conflict (slot, destination) do update
set succeeded = greatest(stored.succeeded, excluded.succeeded), failed = greatest(stored.failed, excluded.failed)

-- name: prune
with counts as (delete from process_samples where slot < $1)
delete from destination_samples where slot < $1

-- name: series
-- A total that falls and rises again is a rebuild, not work. Nor is it known when, in a gap, work was done.
with rises as (
    select slot, waiting, parked, slot - lag(slot) over earlier <= interval '1 minute' as is_known,
        greatest(0, completed - max(completed) over earlier) as completed,
        greatest(0, rejected - max(rejected) over earlier) as rejected
    from process_samples
    where slot >= $1::timestamptz - interval '1 minute'
    window earlier as (order by slot rows between unbounded preceding and 1 preceding)
), counts as (
    select date_bin($3, slot, $1) as at,
        (sum(completed) filter (where is_known))::bigint as completed,
        (sum(rejected) filter (where is_known))::bigint as rejected,
        max(waiting) as waiting, max(parked) as parked
    from rises group by 1
), calls as (
    select date_bin($3, slot, $1) as at, sum(failed)::bigint as failed_calls
    from destination_samples where slot >= $1 and failed > 0 group by 1
)
select at, completed, rejected, waiting, parked, coalesce(failed_calls, 0) as failed_calls
from generate_series($1, $2::timestamptz, $3::interval) as at
left join counts using (at) left join calls using (at)
order by at

-- name: destinations
with waiting as (
    select destination, count(*) as waiting
    from (
        select destination from processes where due_at is not null
        union all
        select destination from processes where status = 1 and due_at is null
    ) as backlog
    where destination <> ''
    group by destination
), calls as (
    select destination,
        (sum(succeeded) filter (where slot >= now() - interval '5 minutes'))::bigint as succeeded,
        (sum(failed) filter (where slot >= now() - interval '5 minutes'))::bigint as failed
    from destination_samples where slot >= now() - interval '1 hour' group by destination
), outages as (
    select * from destination_outages where expires_at > now()
)
select destination as name,
    case when recovered_at is not null then 'recovering' when began_at is not null then 'down' else 'up' end as state,
    coalesce(recovered_at, began_at) as since,
    coalesce(waiting, 0) as waiting, coalesce(succeeded, 0) as succeeded, coalesce(failed, 0) as failed
from (select unnest($1::text[]) collate "C" as destination) as declared
full join waiting using (destination) full join calls using (destination) full join outages using (destination)
order by destination
