-- A business table: the values of `ctx.shared`, as JSON.
create table shared (
    name text collate "C" primary key,
    value bytea
);
