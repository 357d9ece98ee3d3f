-- name: settings
select name, setting from pg_settings

-- name: session
select extract(epoch from clock_timestamp())::float8 as now,
    current_setting('transaction_read_only')::boolean as read_only,
    host(inet_client_addr()) as client,
    (select ssl from pg_stat_ssl where pid = pg_backend_pid()) as tls,
    to_regclass('migrations') is not null as has_tables

-- name: positions
select topic, partition, next_offset from positions
