-- name: waits
-- `under_way` spares the costly look at each device for those that plainly have to go on waiting.
with waits as not materialized (
    select id, revision, awaiting, updated_at from processes where awaiting like 'enrolment:%'
)
select id, revision, awaiting, updated_at, bool_or(in_page) as in_page, (
    select not bool_or(gave_up)
    from pendencies p
    where (person, kind, action) = (split_part(awaiting, ':', 3), split_part(awaiting, ':', 2), 'enroll')
        and version = (select version from placements where (person, kind, device) = (p.person, p.kind, p.device))
) as under_way
from (
    (select *, false as in_page from waits order by updated_at desc, id desc limit $3)
    union all
    (select *, true from waits where (updated_at, id) > ($1, $2) order by updated_at, id limit $3)
) as chosen
group by id, revision, awaiting, updated_at
