-- name: record
-- It does not wait for the disk: the action's own commit comes later in the same log, and flushes both.
insert into operator_actions (by, action, process, person, device, gateway, details)
select by, action, process, person, device, gateway, details
from jsonb_populate_recordset(null::operator_actions, $1), set_config('synchronous_commit', 'off', true)
returning id

-- name: forget
delete from operator_actions where id = $1

-- name: fail
update operator_actions set failed = true where id = $1

-- name: plan_each_time
-- The best index depends on which filters are given.
set local plan_cache_mode = force_custom_plan

-- name: list
select * from operator_actions
where id < $1
    and ($2::text is null or by = $2)
    and ($3::text is null or process = $3)
    and ($4::text is null or person = $4)
    and ($5::text is null or device = $5)
    and ($6::text is null or gateway = $6)
order by id desc
limit $7
