from tests.processes.site import Site


def everything(site):
    rows = site.sql("select * from processes order by id")
    histories = [site.http.get(f"/v1/processes/{row['id']}/events").json() for row in rows]
    return rows, histories, site.counts()


def rebuild(site):
    done = site.run_cli("rebuild")
    assert done.returncode == 0, done.stderr


def test_a_rebuild_gives_the_same_rows_and_repeats_no_step_or_notification(deploy):
    site = Site(deploy)
    for action in ("ok", "fail", "reject", "park", "sleep", "nul", "hold:gate"):
        site.submit_many(5, second=[action])
    site.http.post(f"/v1/processes/{site.submit(first=['sleep'])}/cancel").raise_for_status()
    site.counts_reach(completed=15, rejected=5, parked=5, waiting=5, processing=5, cancelled=1)
    site.begun("second", 40)
    before, steps, told = everything(site), site.ledger(), site.records("notifications")
    site.sql("truncate processes")
    rebuild(site)
    assert (everything(site), site.ledger(), site.records("notifications")) == (before, steps, told)
    site.open("gate")
    site.counts_reach(completed=20, rejected=5, parked=5, waiting=5, cancelled=1)
    assert [entry["step"] for entry in site.ledger()[len(steps) :]] == ["third"] * 5


def test_rebuilding_under_load_repeats_no_step_and_loses_no_notification(deploy):
    site = Site(deploy)
    processes = []
    for _ in range(2):
        processes += site.submit_many(1500, seconds=0.5)
        rebuild(site)
    site.counts_reach(completed=3000)
    assert len(site.ledger()) == 9000
    assert {each["process_id"] for each in site.records("notifications")} == set(processes)


def test_tables_that_fall_back_under_a_running_processor_catch_up_from_the_log(deploy):
    site = Site(deploy, RETOMA_PARTITIONS=1)
    first = site.reaches(site.submit(), "completed")["id"]
    # What a failover to a replica that was behind would leave.
    site.sql(
        "with p as (delete from processes), h as (delete from process_history),"
        " c as (delete from process_counts) update positions"
        " set next_offset = 0, owner = null, owner_epoch = 0 where topic = 'processes'"
    )
    site.submit()
    site.counts_reach(completed=2)
    assert site.steps_run(first) == ["first", "second", "third"]
