"""Workers that die, freeze, leave and join."""

import asyncio
from collections import Counter

from retoma.database import open_pool
from tests.processes.site import Site

STEPS = ["first", "second", "third"]


def held_in_second_step(site, n=40):
    processes = site.submit_many(n, second=["hold:gate"])
    site.begun("second", n)
    return processes


def joined(site, **env):
    processor = site.start("processor", env=env)
    site.until(lambda: '"assigned"' in processor.output())
    return processor


def test_after_kill_9_another_processor_repeats_only_the_steps_that_were_running(deploy):
    site = Site(deploy)
    joined(site)
    processes, victim = held_in_second_step(site), site.services["processor"]
    its_own = {entry["id"] for entry in site.ledger() if entry["pid"] == victim.pid}
    victim.kill()
    site.open("gate")
    site.counts_reach(completed=40)
    assert 0 < len(its_own) < 40
    for process in processes:
        assert site.steps_run(process) == (
            ["first", "second", "second", "third"] if process in its_own else STEPS
        )


def test_a_named_processor_resumes_its_own_work_without_the_contingency_job(deploy):
    site = Site(deploy, ("reception", "processor"), RETOMA_INSTANCE_ID="one")
    held_in_second_step(site)
    site.services["processor"].kill()
    site.services["processor"].start()
    site.counts_reach(completed=40)
    assert Counter(entry["step"] for entry in site.ledger()) == {"first": 40, "second": 80, "third": 40}


def test_scale_out_and_sigterm_repeat_no_step_however_long_it_runs(deploy):
    site = Site(deploy)
    processes, leaving = held_in_second_step(site), site.services["processor"]
    joined(site)
    leaving.terminate()

    def claims():
        return Counter(r["worker"] for r in site.records("processes") if r["type"] == "PartitionClaimed")

    # Longer than the new owner would wait for a worker that had gone quiet.
    site.until(lambda: sum(n > 8 for n in claims().values()) >= 6)
    site.open("gate")
    assert leaving.wait() == 0
    site.counts_reach(completed=40)
    assert all(site.steps_run(process) == STEPS for process in processes)


def test_a_rolling_restart_under_load_repeats_no_step(deploy):
    site = Site(deploy)
    old = site.services["processor"]
    for _ in range(3):
        site.submit_many(500, seconds=0.5)
        new = site.start("processor")
        site.submit_many(500, seconds=0.05)
        assert old.stop() == 0
        old = new
    site.counts_reach(completed=3000)
    assert len(site.ledger()) == 9000


def test_a_worker_killed_while_finishing_its_steps_is_not_waited_for(deploy):
    site = Site(deploy)
    processes, leaving = held_in_second_step(site), site.services["processor"]
    leaving.terminate()
    site.until(lambda: sum(r["type"] == "PartitionReleased" for r in site.records("processes")) >= 8)
    leaving.kill()
    site.start("processor")
    site.counts_reach(completed=40)
    assert all(site.steps_run(process) == ["first", "second", "second", "third"] for process in processes)


def test_a_frozen_worker_that_wakes_after_a_takeover_changes_nothing(deploy):
    site = Site(deploy)
    frozen = site.services["processor"]
    processes = site.submit_many(40, second=["hold:gate"], third=["sleep"])
    site.begun("second", 40)
    frozen.freeze()
    site.start("processor")
    for process in processes:
        site.reaches(process, "waiting", step="third", attempt=1)
    before = site.sql("select * from processes order by id")
    site.open("gate")
    frozen.thaw()
    site.until(lambda: sum(entry["pid"] == frozen.pid for entry in site.ledger(what="end")) == 80)
    site.until(lambda: frozen.output().count('"assigned"') > 1)
    site.submit_many(40)
    site.counts_reach(waiting=40, completed=40)
    assert site.sql("select * from processes where id = any($1) order by id", processes) == before
    assert all(site.steps_run(process) == ["first", "second", "second", "third"] for process in processes)


def restart_until(site, **counts):
    processor, crashes = site.services["processor"], []

    def settled():
        if not processor.running:
            crashes.append(processor.pid)
            processor.start()
        return site.counts() == counts

    site.until(settled, timeout=120)
    return len(crashes)


def test_a_process_whose_destination_function_kills_the_worker_is_parked_too(deploy):
    site = Site(deploy, RETOMA_INSTANCE_ID="one")
    site.submit("routed", to="crash")
    site.until(lambda: not site.services["processor"].running)
    healthy = site.submit("routed", to="well")
    restart_until(site, completed=1, parked=1)
    assert "SubProcessRouted" in site.history(healthy)


def test_a_process_that_kills_its_worker_is_parked_and_its_neighbours_finish(deploy):
    site = Site(deploy, RETOMA_INSTANCE_ID="one")
    site.submit_many(100, second=["hold:never"], seconds=0.2)
    site.begun("second", 100)
    killer = site.submit(otherwise="crash", seconds=0.1)

    crashes = restart_until(site, completed=100, parked=1)
    assert crashes == len(site.steps_run(killer)) == 5
    assert "died" in site.get(killer)["error"]


def test_a_deploy_that_changes_the_steps_shifts_no_process(deploy):
    site = Site(deploy)
    at_second, at_third = site.submit(second=["park"]), site.submit(third=["park"])
    site.counts_reach(parked=2)

    def redeploy(steps):
        site.children[-1 if len(site.children) > 3 else 1].stop()
        site.start("processor", env={"SCRIPTED_STEPS": steps})

    redeploy("zeroth,renamed,third")
    for process in (at_second, at_third):
        site.http.post(f"/v1/processes/{process}/retry").raise_for_status()
    site.reaches(at_third, "completed")
    assert site.steps_run(at_third) == [*STEPS, "third"]
    assert "'second'" in site.reaches(at_second, "parked", step="second", attempt=2)["error"]
    redeploy("first,second,added,third")
    site.http.post(f"/v1/processes/{at_second}/retry").raise_for_status()
    site.reaches(at_second, "completed")
    assert site.steps_run(at_second) == ["first", "second", "second", "third"]


def test_a_type_that_the_processor_does_not_know_yet_waits_with_the_reason(deploy):
    site = Site(deploy, ("reception", "contingency"))
    old = site.start("processor", env={"RETOMA_APP": ""})
    process = site.submit()
    site.until(lambda: "no process type 'scripted'" in (site.get(process)["error"] or ""))
    old.stop()
    site.start("processor")
    site.http.post(f"/v1/processes/{process}/retry").raise_for_status()
    site.reaches(process, "completed")


def test_the_pool_is_bounded_in_bytes(deploy):
    site = Site(deploy, RETOMA_POOL_BYTES=2**20)
    site.submit_many(20, first=["hold:bytes"], pad="x" * 2**18)
    site.counts_reach(processing=4, waiting=16)
    site.open("bytes")
    site.counts_reach(completed=20)


def test_a_worker_frozen_in_the_middle_of_a_statement_does_not_keep_its_locks(deploy):
    site = Site(deploy, services=("reception", "contingency"))

    async def freeze():
        pool = await open_pool(site.settings)
        connection = await pool.acquire()
        await connection.execute("begin; select from positions for update")
        # Prepared and never run, so the session does not count as idle.
        await connection.prepare("select 1")
        return pool, connection

    with asyncio.Runner() as runner:
        pool, _ = runner.run(freeze())
        stuck = "select from pg_stat_activity where query = 'select 1' and now() - state_change > '5 s'"
        site.until(lambda: site.sql(stuck))
        site.start("processor")
        site.reaches(site.submit(), "completed")
        pool.terminate()
