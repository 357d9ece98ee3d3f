-- What is left of each limited destination's rate. Its row is also the lock on that destination's leases.
create table destination_buckets (
    destination text primary key,
    tokens float8 not null,
    filled_at timestamptz not null
) with (fillfactor = 20);

-- How many calls to a destination each processor may have under way, and how many it would like.
create table destination_leases (
    destination text not null,
    holder text not null,
    held int not null,
    wanted int not null,
    renewed_at timestamptz not null,
    primary key (destination, holder)
) with (fillfactor = 20);

-- The outage watch's verdicts. One that is not renewed stops holding retries back.
create table destination_outages (
    destination text collate "C" primary key,
    began_at timestamptz not null,
    -- Set once the destination answers again, while its backlog is being let through.
    recovered_at timestamptz,
    -- How many more retries the contingency job may let through.
    allowance int not null,
    expires_at timestamptz not null,
    -- Whether Kafka has the notification for the latest change.
    told boolean not null
);
