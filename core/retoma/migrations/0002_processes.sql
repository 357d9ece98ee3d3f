-- Business tables: what was received, and what steps published.

create table documents (
    id uuid primary key,
    type text not null,
    idempotency_key text collate "C",
    body bytea compression lz4 not null,
    received_at timestamptz not null
);
create unique index documents_by_key on documents (type, idempotency_key) where idempotency_key is not null;

-- Documents whose process has no row yet. It is the outbox for ProcessCreated, and what lets lists and
-- counts include a process from the moment that it is accepted.
create table intake (
    id uuid primary key,
    type text not null,
    received_at timestamptz not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);

create table files (
    type text not null,
    name text collate "C" not null,
    media_type text not null,
    body bytea compression lz4 not null,
    primary key (type, name)
);

-- The projection of retoma.processes.

create table processes (
    id uuid primary key,
    type text collate "C" not null,
    created_at timestamptz not null,
    updated_at timestamptz not null,
    size int not null,
    status smallint not null check (status between 1 and 6),
    -- How many events have been accepted.
    revision int not null,
    step text,
    attempt int not null,
    failures int not null,
    crashes int not null,
    error text,
    -- Empty when the step names none.
    destination text collate "C" not null,
    -- In status 1: when the contingency job may resume it, or null once it has and a slot is awaited.
    due_at timestamptz,
    claim int not null,
    worker text,
    started_at timestamptz,
    timeout float8,
    alone boolean not null,
    cancellable boolean not null,
    cancel_requested boolean not null,
    steps json not null,
    results json compression lz4 not null,
    partition int not null
) with (autovacuum_vacuum_scale_factor = 0.02);
create index processes_by_status on processes (status, type, id);
create index processes_due on processes (partition, type, destination, due_at) where due_at is not null;
create index processes_active on processes (partition, type, destination, status)
    where status in (1, 2) and due_at is null;

-- Each row holds the events that one write accepted for one process.
create table process_history (
    process_id uuid not null,
    last_revision int not null,
    events json not null,
    primary key (process_id, last_revision)
);

-- Kept with each write, so that counting takes the same time at any size.
create table process_counts (
    partition int not null,
    type text collate "C" not null,
    status smallint not null,
    n bigint not null,
    primary key (partition, type, status)
) with (fillfactor = 20);
