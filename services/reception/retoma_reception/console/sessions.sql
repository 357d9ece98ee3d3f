-- name: open
with expired as (delete from console_sessions where expires_at < now())
insert into console_sessions values ($1, now() + make_interval(secs => $2))

-- name: is_open
select exists (select from console_sessions where sha256 = $1 and expires_at > now())

-- name: close
delete from console_sessions where sha256 = $1
