-- name: store
insert into outbox (topic, key, value, due_at)
select topic, key, value, clock_timestamp() + interval '2 seconds'
from unnest($1::text[], $2::text[], $3::bytea[]) as event (topic, key, value)
returning id, topic, key, value

-- name: take
-- Other relays leave these alone for a while. No lock is held, as Kafka may be slow.
with taken as (
    update outbox set due_at = now() + interval '5 seconds'
    where id = any(array(
        select id from outbox where due_at <= now() order by id limit $1 for update skip locked
    ))
    returning id, topic, key, value
)
select * from taken order by id

-- name: forget
delete from outbox where id = any($1::bigint[])
