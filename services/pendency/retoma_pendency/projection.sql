-- name: load_deliveries
-- The limit keeps this a look-up by key, however small the table was when it was planned.
select k.*, d.entries
from unnest($1::text[], $2::text[], $3::text[]) as k (gateway, person, kind),
    lateral (
        select entries from deliveries where (person, kind, gateway) = (k.person, k.kind, k.gateway) limit 1
    ) d

-- name: load_gateways
select * from gateways where id = any($1::text[])

-- name: load_active
select * from gateways where partition = $1

-- name: save_gateways
insert into gateways
select g.id, g.partition, s.*
from jsonb_to_recordset($1) as g (id text, partition int, state jsonb),
    jsonb_to_record(g.state)
        as s (online boolean, heartbeat float8, online_since timestamptz, blocked jsonb, unblocked jsonb)
on conflict (id) do update set
    online = excluded.online, heartbeat = excluded.heartbeat, online_since = excluded.online_since,
    blocked = excluded.blocked, unblocked = excluded.unblocked

-- name: save_deliveries
insert into deliveries
select * from jsonb_to_recordset($1) as d (gateway text, person text, kind text, entries jsonb)
on conflict (person, kind, gateway) do update set entries = excluded.entries

-- name: save_pendencies
insert into pendencies
select person, kind, unnest(devices), gateway, action, version, turn, retries, stage = 'gave_up', overdue,
    error, unhandled, instructions, data::json, created_at, updated_at, first_sent_at, last_sent_at
from jsonb_to_recordset($1) as p (
    person text, kind text, devices text[], gateway text, action text, version bigint, turn int, retries int,
    stage text, overdue boolean, error text, unhandled boolean, instructions text, data text,
    created_at timestamptz, updated_at timestamptz, first_sent_at timestamptz, last_sent_at timestamptz
)
on conflict (person, kind, device, gateway) do update set
    action = excluded.action, version = excluded.version, turn = excluded.turn, retries = excluded.retries,
    gave_up = excluded.gave_up, overdue = excluded.overdue, error = excluded.error,
    unhandled = excluded.unhandled, instructions = excluded.instructions, data = excluded.data,
    created_at = excluded.created_at, updated_at = excluded.updated_at,
    first_sent_at = excluded.first_sent_at, last_sent_at = excluded.last_sent_at

-- name: clear_pendencies
-- The offset keeps each a look-up by person, however small the table was when this was planned.
delete from pendencies
where ctid = any(array(
    select p.ctid
    from jsonb_to_recordset($1) as c (gateway text, person text, kind text, devices text[]),
        lateral (
            select ctid, device, gateway from pendencies where (person, kind) = (c.person, c.kind) offset 0
        ) p
    where p.gateway = c.gateway and p.device = any(c.devices)
))

-- name: count
insert into pendency_counts
select * from jsonb_to_recordset($1) as moved (partition int, name text, n bigint)
on conflict (partition, name) do update set n = pendency_counts.n + excluded.n

-- name: clear
delete from pendencies;
delete from deliveries;
delete from gateways;
delete from pendency_counts
