-- Business tables: who may call the API, and what they did.

-- A revoked key keeps its row, so that its name never comes to mean someone else.
create table api_keys (
    name text collate "C" primary key,
    sha256 bytea not null unique,
    roles text[] not null,
    created_at timestamptz not null default now(),
    revoked_at timestamptz
);

create table console_sessions (
    -- Of the cookie together with the key that signed in.
    sha256 bytea primary key,
    expires_at timestamptz not null
);

-- Ids only: a person's name or photo could not be erased from here.
create table operator_actions (
    id bigint generated always as identity primary key,
    at timestamptz not null default now(),
    by text collate "C" not null,
    action text not null,
    process text collate "C",
    person text collate "C",
    device text collate "C",
    gateway text collate "C",
    details jsonb not null default '{}',
    failed boolean not null default false
);
create index operator_actions_by_key on operator_actions (by, id);
create index operator_actions_by_process on operator_actions (process, id) where process is not null;
create index operator_actions_by_person on operator_actions (person, id) where person is not null;
create index operator_actions_by_device on operator_actions (device, id) where device is not null;
create index operator_actions_by_gateway on operator_actions (gateway, id) where gateway is not null;

-- The last day, in slots of a few seconds, for the charts.

-- The counts of processes as they stood at the end of each slot.
create table process_samples (
    slot timestamptz primary key,
    completed bigint not null,
    rejected bigint not null,
    waiting bigint not null,
    parked bigint not null
);

-- The calls that ended during each slot.
create table destination_samples (
    slot timestamptz not null,
    destination text collate "C" not null,
    succeeded bigint not null,
    failed bigint not null,
    primary key (slot, destination)
);
