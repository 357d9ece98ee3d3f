-- name: any_before
select exists (select from intake where received_at < $1)

-- name: page
select id, type, body, received_at
from (
    select documents.*, sum(length(body)) over (order by id) - length(body) as size_ahead
    from (select id from intake where received_at < $1 and id > $2 order by id limit $3) as missing
    join documents using (id)
) as page
where size_ahead < $4
order by id
