-- A business table: the values of `ctx.shared`, as JSON. A write must name the version that it replaces.
create table shared (
    name text collate "C" primary key,
    version bigint not null,
    value bytea compression lz4
);
