-- name: add
-- Only the newest are kept, so that a broken sender cannot fill the disk.
with added as (
    insert into set_aside (source, place, reason, payload)
    select * from unnest($1::text[], $2::text[], $3::text[], $4::bytea[])
    on conflict do nothing
    returning id
), trimmed as (
    delete from set_aside where id <= (select max(id) from added) - $5::int
)
select count(*) from added

-- name: list
select id, source, place, reason, payload, at from set_aside where id < $1 order by id desc limit $2

-- name: count
select count(*) from set_aside
