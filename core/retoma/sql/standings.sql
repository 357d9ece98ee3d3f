-- name: standings
-- Begins with what reception asked, since the projection lags: there a device with no pendency yet looks
-- done, and a confirmation or a give-up may be an older version's.
select asked.person, asked.kind, h.device, h.confirmed, p.gave_up, p.error,
    case
        when exists (select from people where id = asked.person) then null
        when exists (select from placements where person = asked.person) then 'erased'
        else 'unknown'
    end as absent
from unnest($1::text[], $2::text[]) as asked (person, kind)
left join lateral (
    select * from holdings where (person, kind, action) = (asked.person, asked.kind, 'enroll') offset 0
) h on true
left join pendencies p
    on (p.person, p.kind, p.device, p.gateway, p.version) = (h.person, h.kind, h.device, h.gateway, h.version)
order by h.device
