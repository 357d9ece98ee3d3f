-- name: outages
select destination, began_at, recovered_at, told, case when expires_at < now() then not exists (
    select from processes where status in (1, 2) and destination = outage.destination
) else false end as drained
from destination_outages as outage

-- name: renew
insert into destination_outages (destination, began_at, recovered_at, allowance, told, expires_at)
values ($1, $2, $3, $4, $5, now() + make_interval(secs => $6))
on conflict (destination) do update set
    began_at = excluded.began_at, recovered_at = excluded.recovered_at, allowance = excluded.allowance,
    told = excluded.told, expires_at = excluded.expires_at

-- name: told
update destination_outages set told = true where destination = $1

-- name: lift
delete from destination_outages where destination = any($1::text[])
