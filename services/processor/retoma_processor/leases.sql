-- name: fill_bucket
-- Also locks the destination until the transaction ends.
insert into destination_buckets as bucket values ($1, 1, clock_timestamp())
on conflict (destination) do update set
    tokens = least(
        $3::float8,
        bucket.tokens + $2::float8 * greatest(0, extract(epoch from excluded.filled_at - bucket.filled_at)::float8)
    ),
    filled_at = greatest(bucket.filled_at, excluded.filled_at)
returning tokens, filled_at

-- name: other_leases
-- No lease expires while PostgreSQL is down: its holder could not renew it, and may still be using it.
with expired as (
    delete from destination_leases
    where destination = $1
        and greatest(renewed_at, pg_postmaster_start_time()) < clock_timestamp() - make_interval(secs => $3)
    returning holder
)
select holder, held, wanted from destination_leases
where destination = $1 and holder <> $2 and holder not in (select holder from expired)

-- name: renew
with spent as (
    update destination_buckets set tokens = $5 where destination = $1
)
insert into destination_leases values ($1, $2, $3, $4, clock_timestamp())
on conflict (destination, holder) do update set
    held = excluded.held, wanted = excluded.wanted, renewed_at = excluded.renewed_at
