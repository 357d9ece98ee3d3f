-- Events that were committed with a change, until Kafka has them.
create table outbox (
    id bigint generated always as identity primary key,
    topic text not null,
    key text,
    value bytea not null,
    -- Until then, whoever stored or last took it is expected to append it.
    due_at timestamptz not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);

-- Business tables: what each device should hold. Names and templates are here and nowhere else.

create sequence versions;

create table devices (
    id text collate "C" primary key,
    gateway text collate "C" not null
);
create index devices_by_gateway on devices (gateway, id);

create table people (
    id text collate "C" primary key,
    name text not null
);

create table templates (
    person text collate "C" not null references people on delete cascade,
    kind text collate "C" not null,
    sha256 bytea not null,
    data bytea not null,
    primary key (person, kind)
);
-- Photos do not compress.
alter table templates alter data set storage external;

-- The last thing asked of each device. A row outlives its person and its device.
create table placements (
    person text collate "C" not null,
    kind text collate "C" not null,
    device text collate "C" not null,
    -- Null once the device is deleted, with this template perhaps still on it.
    gateway text collate "C",
    action text not null check (action in ('enroll', 'remove')),
    version bigint not null,
    -- The gateway's words about this version. They may quote a name, so they stay out of Kafka.
    error_message text,
    primary key (person, kind, device)
);
create index placements_by_device on placements (device);

-- The projection of retoma.pendencies.

create table gateways (
    id text collate "C" primary key,
    partition int not null,
    -- Null if it has never said.
    online boolean,
    heartbeat float8,
    online_since timestamptz,
    -- By device: the error code that blocks it, and the last request that unblocked it.
    blocked jsonb not null,
    unblocked jsonb not null
);

-- All that the fold knows, confirmed devices included. Devices in the same state share an entry.
create table deliveries (
    gateway text collate "C" not null,
    person text collate "C" not null,
    kind text collate "C" not null,
    entries jsonb not null,
    primary key (person, kind, gateway)
) with (fillfactor = 70);

-- The deliveries that are not confirmed, one row for each device.
create table pendencies (
    person text collate "C" not null,
    kind text collate "C" not null,
    device text collate "C" not null,
    gateway text collate "C" not null,
    action text collate "C" not null,
    version bigint not null,
    turn int not null,
    retries int not null,
    gave_up boolean not null check (not gave_up or action = 'enroll'),
    overdue boolean not null check (not overdue or action = 'remove'),
    error text,
    unhandled boolean not null,
    instructions text,
    data json,
    created_at timestamptz not null,
    updated_at timestamptz not null,
    first_sent_at timestamptz,
    last_sent_at timestamptz,
    primary key (person, kind, device, gateway)
) with (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
create index pendencies_by_device
    on pendencies (device, gave_up, action, coalesce(last_sent_at, '-infinity'), version);
create index pendencies_unhandled on pendencies (updated_at) where unhandled;

-- Kept with each write, so that counting takes the same time at any size.
create table pendency_counts (
    partition int not null,
    name text not null,
    n bigint not null,
    primary key (partition, name)
) with (fillfactor = 20);

-- Each placement beside what its device last confirmed.
create view holdings as
select p.person, p.kind, p.device, p.gateway, p.action, p.version,
    coalesce(seen.confirmed_version = p.version, false) as confirmed,
    seen.confirmed_action, seen.confirmed_version, seen.confirmed_at
from placements p
left join lateral (
    select e.*
    from deliveries d, jsonb_to_recordset(d.entries)
        as e (devices text[], confirmed_action text, confirmed_version bigint, confirmed_at timestamptz)
    where (d.person, d.kind) = (p.person, p.kind) and p.device = any(e.devices)
    order by e.confirmed_version desc nulls last
    limit 1
) seen on true;
