-- name: pin
with pinned as (
    insert into topics (name, topic_id, partitions) values ($1, $2, $3) on conflict do nothing returning *
)
insert into positions (topic, partition) select name, generate_series(0, partitions - 1) from pinned

-- name: pins
select name, topic_id, partitions from topics
