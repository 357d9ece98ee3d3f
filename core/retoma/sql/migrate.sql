-- name: begin
-- The lock comes first: two `create table if not exists` at once can collide.
select pg_advisory_xact_lock(hashtext('retoma migrate'));
create table if not exists migrations (
    version int primary key,
    applied_at timestamptz not null default now()
)

-- name: applied
select array(select version from migrations)

-- name: record
insert into migrations (version) values ($1)
