-- name: documents
select id, body from documents where id = any($1::uuid[])

-- name: publish
insert into files values ($1, $2, $3, $4)
on conflict (type, name) do update set media_type = excluded.media_type, body = excluded.body where $5::bool
