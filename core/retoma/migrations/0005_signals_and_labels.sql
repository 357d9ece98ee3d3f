-- A business table: what processes are searched by.
create table labels (
    value text collate "C" not null,
    name text collate "C" not null,
    process_id uuid not null,
    primary key (value, name, process_id)
);
create index labels_by_process on labels (process_id);

alter table processes
    -- Why its step asked to wait.
    add column reason text,
    -- The signal that it waits for.
    add column awaiting text,
    -- The W3C traceparent of its request.
    add column trace text,
    -- By name: the signals received, and when the current step stops waiting for each.
    add column signals json,
    add column waits json;
