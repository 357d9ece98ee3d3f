-- name: read
select value from shared where name = $1

-- name: swap
insert into shared values ($1, $3)
on conflict (name) do update set value = excluded.value where shared.value is not distinct from $2
returning true
