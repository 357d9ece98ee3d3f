-- name: people
-- Accents are taken apart and dropped, as they were from the words, so that "joao" finds "João".
select id, name
from (
        select * from people where $4::text[] is null
        union all
        select * from people where id = any($4)
    ) as people,
    lateral (
        select translate(lower(id || ' ' || regexp_replace(normalize(name, nfkd), '[\u0300-\u036f]', '', 'g')), $5, $6)
        offset 0
    ) as plain (text)
where id > $2 and not exists (select from unnest($1::text[]) as word where strpos(plain.text, word) = 0)
order by id
limit $3
