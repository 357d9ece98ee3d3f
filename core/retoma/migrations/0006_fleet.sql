-- A template belongs on the devices that it names, and on every device in a group that it names.

alter table devices add groups text[] not null default '{}';
create index devices_by_group on devices using gin (groups) with (fastupdate = off);

alter table templates
    add devices text[] not null default '{}',
    add groups text[] not null default '{}',
    -- Of the file that a photo was converted from, so that the same file is not converted twice.
    add source_sha256 bytea;
create index templates_by_group on templates using gin (groups) where groups <> '{}';

update templates t set devices = named.devices
from (
    select person, kind, array_agg(device order by device) as devices
    from placements where action = 'enroll' group by person, kind
) named
where (t.person, t.kind) = (named.person, named.kind);

alter table placements
    -- The version of the last removal that an enrolment has taken the place of.
    add replaced_removal bigint,
    -- When the device left a gateway that had not confirmed this, until it has been asked once more.
    add moved_at timestamptz;
create index placements_moved on placements (moved_at) where moved_at is not null;

-- Devices that were deleted while they might still hold templates, until they are registered again.
create table deleted_devices (
    id text collate "C" primary key,
    -- Both are null for a deletion from before this table.
    gateway text collate "C",
    deleted_at timestamptz,
    templates_left int not null
);

insert into deleted_devices (id, templates_left)
select device, count(*) from placements where gateway is null group by device;
