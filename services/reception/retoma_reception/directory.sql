-- name: people
-- Accents are taken apart and dropped, on both sides, so that "joao" finds "João".
with asked as (
    select array_agg(lower(regexp_replace(normalize(word, nfkd), '[\u0300-\u036f]', '', 'g'))) as words
    from unnest($1::text[]) as word
)
select id, name
from (
        select * from people where $4::text[] is null
        union all
        select * from people where id = any($4)
    ) as people, asked,
    lateral (select lower(id || ' ' || regexp_replace(normalize(name, nfkd), '[\u0300-\u036f]', '', 'g')) offset 0)
        as plain (text)
where id > $2 and not exists (select from unnest(words) as word where strpos(plain.text, word) = 0)
order by id
limit $3
