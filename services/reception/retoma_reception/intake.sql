-- name: store
-- Gives the ids that were not stored because their key is taken. Keys go in order, so that two
-- receptions cannot deadlock on them.
with offered as (
    select * from unnest($1::documents[]) as offered (id, type, key, body, at)
), stored as (
    insert into documents select * from offered order by type, key, id
    on conflict (type, idempotency_key) where idempotency_key is not null do nothing
    returning id, type, received_at
), queued as (
    insert into intake select * from stored
), labelled as (
    insert into labels select label.* from unnest($2::labels[]) as label where process_id in (select id from stored)
)
select array(select id::text from (select id from offered where key is not null except select id from stored) as taken)

-- name: earlier
select asked.place, documents.id, documents.body = asked.body as same
from unnest($1::text[], $2::text[], $3::bytea[]) with ordinality as asked (type, key, body, place)
join documents on documents.type = asked.type and documents.idempotency_key = asked.key collate "C"

-- name: unannounced
select documents.* from intake join documents using (id) where id = $1
