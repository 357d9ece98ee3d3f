-- Rows are always locked in partition order, so that an owner and a rebuild cannot deadlock.

-- name: acquire
-- $3 is the highest epoch seen in the log, which is ahead of this table after a restore.
with locked as (
    select partition from positions where topic = $1 and partition = any($2::int[]) order by partition for update
)
update positions set epoch = greatest(epoch, owner_epoch, $3) + 1
from locked
where topic = $1 and positions.partition = locked.partition
returning positions.*, (select partitions from topics where name = $1) as among

-- name: end_frozen
-- The idle time-out misses a worker that froze in the middle of sending a statement, locks and all.
select pg_terminate_backend(pid) from pg_stat_activity
where datname = current_database() and usename = current_user and application_name = 'retoma'
    and backend_xid is not null and wait_event_type = 'Client' and state_change < now() - interval '4 s'

-- name: lock
select partition, epoch, next_offset from positions
where topic = $1 and partition = any($2::int[])
order by partition
for update

-- name: advance
update positions set
    next_offset = new.next_offset, checksum = new.checksum, owner = new.owner, owner_epoch = new.owner_epoch
from unnest($2::int[], $3::bigint[], $4::bigint[], $5::text[], $6::bigint[])
    as new (partition, next_offset, checksum, owner, owner_epoch)
where topic = $1 and positions.partition = new.partition

-- name: positions
select partition, epoch, next_offset from positions where topic = $1

-- name: rewind
update positions set next_offset = 0, owner = null, owner_epoch = 0 where topic = $1

-- name: use_indexes
-- Statistics do not follow a table that is emptied and refilled inside one transaction.
set local enable_seqscan = off;
set local jit = off
