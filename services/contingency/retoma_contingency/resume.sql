-- name: lanes
-- Hops from lane to lane in the index, so it costs the same whether ten processes wait or a million.
with recursive lanes as (
    select $1::int as partition, $2::text collate "C" as type, $3::text collate "C" as destination
    union all
    select next.* from lanes, lateral (
        select partition, type, destination from processes
        where due_at is not null and (partition, type, destination) > (lanes.partition, lanes.type, lanes.destination)
        order by 1, 2, 3
        limit 1
    ) as next
)
select * from lanes offset 1 limit $4

-- name: due
-- A partition with five windows' worth ready has a full pool, and is left alone.
with roomy as materialized (
    select partition from (select distinct unnest($1::int[]) as partition) as visited
    where (select count(*) from processes where partition = visited.partition and status = 1 and due_at is null) < 5 * $5::int
), shared as (
    select partition, type collate "C", destination collate "C", count(*) over (partition by partition) as sharers
    from unnest($1::int[], $2::text[], $3::text[]) as lane (partition, type, destination)
    join roomy using (partition)
)
select due.id, due.revision, due.due_at, lane.destination, outage.allowance is not null as held_back
from shared as lane
left join destination_outages as outage on outage.destination = lane.destination and outage.expires_at > now()
cross join lateral (
    select count(*) as n, coalesce(sum(size), 0) as size from processes
    where (partition, type, destination) = (lane.partition, lane.type, lane.destination)
        and status = 1 and due_at is null
) as ready
cross join lateral (
    select id, revision, due_at, sum(size) over (order by due_at rows unbounded preceding) - size as size_ahead
    from processes
    where (partition, type, destination) = (lane.partition, lane.type, lane.destination) and due_at <= $4
    order by due_at
    limit least(outage.allowance, greatest(0, greatest(4, $5::int / lane.sharers) - ready.n))
) as due
where ready.size + due.size_ahead < greatest(1, $6::int / lane.sharers)

-- name: stale
-- A step that declares a time-out gets that long, and a second more to report it.
select id, revision from processes
where partition = any($1::int[]) and status = 2 and due_at is null
    and started_at + make_interval(secs => greatest($3::float8, timeout + 1)) < $2
limit 1000

-- name: spend_allowance
with spent as (
    select destination, least(allowance, wanted.n) as n
    from destination_outages join unnest($1::text[], $2::int[]) as wanted (destination, n) using (destination)
    order by destination
    for update of destination_outages
)
update destination_outages as outage set allowance = allowance - spent.n
from spent
where outage.destination = spent.destination
returning spent.destination, spent.n
