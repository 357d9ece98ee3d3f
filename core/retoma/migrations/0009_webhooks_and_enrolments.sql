-- Every webhook that was ever configured. Times are Kafka's: milliseconds since 1970.
create table webhooks (
    name text primary key,
    -- It gets no notification from before it was first seen.
    since bigint not null
);

create table webhook_positions (
    name text not null references webhooks,
    partition int not null,
    -- The time of a notification up to which all deliveries are stored.
    relayed bigint not null,
    primary key (name, partition)
) with (fillfactor = 20);

create index processes_awaiting_enrolment on processes (updated_at, id) where awaiting like 'enrolment:%';
