-- name: read
select name, version, value from shared where name = any($1::text[])

-- name: swap
-- Rows are locked in the order of their names, so that two processors cannot deadlock.
insert into shared
select * from unnest($1::text[], $2::bigint[], $3::bytea[]) order by 1
on conflict (name) do update set version = excluded.version, value = excluded.value
where shared.version = excluded.version - 1
returning name
