"""Issues invoices through lost replies, an outage and two kills of the processor, and checks the outcome."""

import argparse
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.conftest import running_servers
from tests.fiscal.scenario.checker import check
from tests.fiscal.scenario.run import Plan, play, report
from tests.fiscal.support import Simulator
from tests.harness import Deployment


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.fiscal.scenario",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument(
        "--seed", type=int, default=Plan.seed, help="decides the invoices and the lost replies"
    )
    parser.add_argument("--invoices", type=int, default=Plan.invoices, help="from 3 issuers in 3 states")
    parser.add_argument("--twins", type=float, default=Plan.twins, help="the share that is submitted twice")
    parser.add_argument("--drop", type=float, default=Plan.drop, help="the share of replies that is lost")
    parser.add_argument("--outage", type=float, default=Plan.outage, help="its least length, in seconds")
    parser.add_argument("--kills", type=int, default=Plan.kills, help="of the processor")
    parser.add_argument("--hour", type=float, default=Plan.hour, help="seconds that stand for SEFAZ's hour")
    plan = Plan(**vars(parser.parse_args()))
    if plan.invoices < 30 or not (0 < plan.drop < 1 and 0 <= plan.twins <= 1) or plan.hour <= 0:
        parser.error("give 30 invoices or more, shares between 0 and 1, and an hour of some length")
    folder = Path(tempfile.mkdtemp(prefix="retoma-nfe-"))
    print(f"{plan}. Logs: {folder}", flush=True)
    with (
        running_servers(folder / "servers") as servers,
        closing(Deployment(servers, folder)) as deployment,
        closing(Simulator(folder / "sefaz")) as sefaz,
    ):
        sefaz.start()
        deployment.migrate()
        evidence = play(plan, deployment, sefaz)
    violations = check(evidence)
    print(report(evidence), f"Violations: {len(violations)}", *violations[:50], sep="\n")
    if violations:
        sys.exit(f"The logs and the simulator's ledger are kept in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
