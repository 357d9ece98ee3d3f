-- The Kafka topics that the projections were built from.
create table topics (
    name text primary key,
    topic_id text not null,
    partitions int not null
);

-- How far each partition has been folded into its projection.
create table positions (
    topic text not null references topics,
    partition int not null,
    -- Raised by each assignment and each rebuild. Only its holder may read or write the projection.
    epoch bigint not null default 0,
    next_offset bigint not null default 0,
    -- The CRC-32 of the record before next_offset. A log that lost its tail and grew again has another there.
    checksum bigint not null default 0,
    -- Who owned the partition at next_offset, according to the log.
    owner text,
    owner_epoch bigint not null default 0,
    primary key (topic, partition)
) with (fillfactor = 20);

-- Records and MQTT messages that could not be read.
create table set_aside (
    id bigint generated always as identity primary key,
    source text not null,
    -- "partition/offset" for a Kafka record, so that a replay does not list it again.
    place text,
    reason text not null,
    payload bytea not null,
    at timestamptz not null default now(),
    unique (source, place)
);
