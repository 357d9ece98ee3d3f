"""Kills, freezes and restarts Retoma's services and servers under load, and checks its promises."""

import argparse
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.chaos.report import keep_evidence, report
from tests.chaos.run import run_chaos
from tests.chaos.schedule import schedule
from tests.conftest import running_servers
from tests.harness import Deployment

SECONDS_PER_FAULT = 3.6


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.chaos", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1, help="decides the load and the schedule")
    parser.add_argument("--processes", type=positive, default=100_000, help="of three steps each")
    parser.add_argument("--deliveries", type=positive, default=32_000, help="asked for; some get superseded")
    parser.add_argument("--faults", type=positive, default=100, help=f"each adds {SECONDS_PER_FAULT} s")
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1, help="of Kafka")
    options = parser.parse_args()
    strikes = schedule(options.seed, options.faults, options.faults * SECONDS_PER_FAULT)
    seconds, folder = strikes[-1].at + 10, Path(tempfile.mkdtemp(prefix="retoma-chaos-"))
    print(f"Seed {options.seed}: {options.faults} faults over {seconds:.0f} s. Logs: {folder}", flush=True)
    with (
        running_servers(folder / "servers", options.brokers) as servers,
        closing(Deployment(servers, folder)) as deployment,
    ):
        deployment.migrate()
        run = run_chaos(
            deployment,
            strikes,
            seed=options.seed,
            processes=options.processes,
            deliveries=options.deliveries,
            seconds=seconds,
        )
        print(report(run), flush=True)
        if run.violations:
            keep_evidence(run, deployment)
    if run.violations:
        sys.exit(f"The logs, ledgers and topics are kept in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
