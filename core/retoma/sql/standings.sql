-- name: standings
-- Begins with what reception asked, since the projection lags: there a device with no pendency yet looks
-- done, and a confirmation or a give-up may be an older version's.
select asked.person, asked.kind, h.device, h.confirmed,
    given_up.errors ? h.key as gave_up, given_up.errors ->> h.key as error,
    case
        when exists (select from people where id = asked.person) then null
        when exists (select from placements where person = asked.person) then 'erased'
        else 'unknown'
    end as absent
from unnest($1::text[], $2::text[]) as asked (person, kind)
-- Not joined by device, or the planner may walk each device's whole backlog.
cross join lateral (
    select jsonb_object_agg(device || ' ' || version, error) as errors
    from pendencies where (person, kind) = (asked.person, asked.kind) and gave_up
) as given_up
left join lateral (
    select device, confirmed, device || ' ' || version as key
    from holdings where (person, kind, action) = (asked.person, asked.kind, 'enroll') offset 0
) as h on true
order by h.device
