-- name: processes
-- Ids rise with time, so the oldest is the first in the index.
select type, status, n, extract(epoch from now() - oldest)::float8 as oldest
from (
    select type, status, sum(n)::bigint as n, case when status = 1 then (
        select created_at from processes where status = 1 and type = counts.type order by id limit 1
    ) end as oldest
    from process_counts as counts
    group by type, status
    union all
    select type, 1, count(*), min(received_at) from intake group by type
) as counted

-- name: down
select destination from destination_outages where recovered_at is null and expires_at > now()
