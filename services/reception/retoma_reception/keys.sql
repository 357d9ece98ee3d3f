-- name: add
with added as (
    insert into api_keys (name, sha256, roles) values ($1, $2, $3) on conflict (name) do nothing returning name, roles
)
insert into operator_actions (by, action, details)
select $4, 'add_key', jsonb_build_object('name', name, 'roles', roles) from added
returning true

-- name: revoke
-- True if there is such a key, whether or not it was revoked before.
with revoked as (
    update api_keys set revoked_at = now() where name = $1 and revoked_at is null returning name
), recorded as (
    insert into operator_actions (by, action, details)
    select $2, 'revoke_key', jsonb_build_object('name', name) from revoked
)
select exists (select from api_keys where name = $1)

-- name: all
select name, roles, created_at, revoked_at from api_keys order by name

-- name: valid
select name, sha256, roles from api_keys where revoked_at is null
