-- How much of each log the business tables are known to cover. That is known only of one run of one
-- server and one copy of this table: any other may have come from a backup.
create table coverage (
    topic text primary key,
    -- By partition, from the first.
    offsets bigint[] not null,
    server_started_at timestamptz,
    table_oid oid
) with (fillfactor = 20);

insert into coverage (topic, offsets)
select name, array(select next_offset from positions where topic = name order by partition)
from unnest(array['processes', 'pendencies']) as name;

-- The logs that the business tables may be behind.
create view unchecked_logs as
select topic, offsets from coverage
where (server_started_at, table_oid) is distinct from (pg_postmaster_start_time(), tableoid);

-- Each person's last erasure, which tells one that this database has applied from one that it has lost.
create table erasures (
    person text collate "C" primary key,
    version bigint not null
);
