-- name: missing
select array(select id::text from unnest($1::uuid[]) as asked (id) where not exists (select from documents where id = asked.id))

-- name: store
with stored as (
    insert into documents select * from unnest($1::documents[]) on conflict do nothing
)
insert into labels select * from unnest($2::labels[]) on conflict do nothing
