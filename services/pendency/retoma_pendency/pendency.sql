-- name: gateways
select distinct gateway from devices

-- name: owed
-- The oldest sends that each device is owed, so that one slow device does not hide the others' work.
-- Those never sent are looked for apart from those sent before the gateway came back, for the same reason.
select p.person, p.kind, a.action
from devices d, (values ('remove', $3::text[]), ('enroll', $4::text[])) as a (action, held_back),
    (values ('-infinity'::timestamptz, '2000-01-01'), ('2000-01-01', $2::timestamptz)) as sent (since, before),
    lateral (
        select person, kind, gateway, version from pendencies
        where device = d.id and not gave_up and action = a.action and gateway = $1
            and coalesce(last_sent_at, '-infinity') >= sent.since
            and coalesce(last_sent_at, '-infinity') < sent.before
        order by coalesce(last_sent_at, '-infinity'), version
        limit $5
    ) p
where d.gateway = $1 and d.id <> all(a.held_back)
group by p.person, p.kind, a.action
order by min(p.version)

-- name: due
-- $5 is now, $6 the interval, $7 the least age, $8 the retries allowed. A send is never repeated within
-- half an interval, and a removal that has used its retries waits 2, 4, ... and at most 32 intervals.
with old as (
    select p.*, retries >= $8 as spent, retries >= $8 and not overdue as exhausted
    from devices d,
        lateral (
            select * from pendencies
            where device = d.id and not gave_up and action in ('remove', 'enroll')
                and coalesce(last_sent_at, '-infinity')
                    between coalesce($2::timestamptz, '2000-01-01') and $5::timestamptz - $6::interval / 2
            offset 0
        ) p
    where d.gateway = $1 and p.gateway = $1 and not unhandled and first_sent_at <= $5 - $7::interval
        and d.id <> all(case action when 'remove' then $3::text[] else $4::text[] end)
), messages as (
    select person, kind, action, exhausted, bool_and(spent) as backed_off,
        array_agg(device) as devices, array_agg(version) as versions, array_agg(turn) as turns,
        row_number() over (partition by action, exhausted, bool_and(spent) order by min(last_sent_at)) as place
    from old
    where exhausted or not spent or last_sent_at <= $5 - $6 * (2 ^ least(retries - $8 + 1, 5) - 0.5)
    group by person, kind, action, exhausted
)
select person, kind, action, exhausted, backed_off, devices, versions, turns
from messages
where place <= $9
order by place

-- name: wanted
-- One snapshot, so the template is the one that these versions stand for.
select coalesce(array_agg(device), '{}') as devices, coalesce(array_agg(version), '{}') as versions,
    coalesce(array_agg(case when replaced_removal is not null and $4 = 'enroll' then (
        select p.replaced_removal from holdings h
        where (h.person, h.kind, h.device) = ($2, $3, p.device)
            and coalesce(h.confirmed_version, 0) < p.replaced_removal
    ) end), '{}') as unconfirmed_removals,
    (select name from people where id = $2 and $4 = 'enroll') as name,
    (select data from templates where (person, kind) = ($2, $3) and $4 = 'enroll') as data
from placements p
where (person, kind) = ($2, $3) and gateway = $1 and action = $4
    -- A restored database may know of an enrolment, and lack its template.
    and ($4 = 'remove' or exists (select from templates where (person, kind) = ($2, $3)))

-- name: keep_error_messages
-- Not for an erased person, whose name they might quote.
-- A row that reception has locked is about to get a new version, which would drop the text anyway.
with said as (
    select p.ctid as place, s.message
    from unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::bigint[], $6::text[])
        as s (gateway, person, kind, device, version, message),
        lateral (
            select ctid from placements
            where (person, kind, device, gateway, version) = (s.person, s.kind, s.device, s.gateway, s.version)
                and exists (select from people where id = s.person)
            for update skip locked
        ) p
)
update placements set error_message = said.message from said where ctid = said.place

-- name: error_message
select error_message from placements where (person, kind, device) = ($1, $2, $3)

-- name: unhandled
select gateway, person, kind from pendencies where unhandled order by updated_at limit $1

-- name: orphans
select person, kind, device, gateway, version
from pendencies p
where (person, kind, device, gateway) > ($1, $2, $3, $4)
    and not exists (select from devices where id = p.device and gateway = p.gateway)
order by person, kind, device, gateway
limit $5

-- name: standing
select coalesce(sum(n) filter (where name = 'pending'), 0)::bigint as pending,
    coalesce(sum(n) filter (where name = 'gave_up'), 0)::bigint as gave_up,
    coalesce(sum(n) filter (where name = 'overdue_removals'), 0)::bigint as overdue_removals,
    (select count(*) from gateways g where not online and exists (select from devices where gateway = g.id)) as offline,
    (select count(*) from gateways, jsonb_object_keys(blocked)) as blocked
from pendency_counts
