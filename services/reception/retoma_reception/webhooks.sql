-- name: register
insert into webhooks select name, $2 from unnest($1::text[]) as name order by name on conflict do nothing

-- name: positions
select name, since, partition, relayed
from webhooks left join webhook_positions using (name)
where name = any($1::text[])

-- name: advance
insert into webhook_positions select * from unnest($1::text[], $2::int[], $3::bigint[])
on conflict (name, partition) do update set relayed = greatest(webhook_positions.relayed, excluded.relayed)
