"""Enrols a whole site through `retoma gateway` while things go wrong, and checks what each terminal holds."""

import argparse
import shutil
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.conftest import running_servers
from tests.harness import Deployment
from tests.site.plan import Plan, Size
from tests.site.run import run_site


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.site", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1, help="decides the people, the changes and the outages")
    parser.add_argument("--people", type=int, default=Size.people, help="at least 50")
    parser.add_argument("--terminals", type=int, default=Size.terminals, help="at least 8; half of each make")
    parser.add_argument("--gateways", type=int, default=Size.gateways, help="each is an OS process")
    parser.add_argument("--reach", type=int, default=Size.reach, help="terminals for each person")
    parser.add_argument("--latency", type=float, default=Size.latency, help="a terminal's seconds for a face")
    options = vars(parser.parse_args())
    seed, size = options.pop("seed"), Size(**options)
    if (
        size.people < 50
        or size.terminals < max(8, size.gateways, size.reach)
        or min(size.gateways, size.reach) < 1
    ):
        parser.error("give at least 50 people and 8 terminals; gateways and reach go from 1 to the terminals")
    folder = Path(tempfile.mkdtemp(prefix="retoma-site-"))
    print(f"Seed {seed}, {size}. Logs: {folder}", flush=True)
    with running_servers(folder / "servers") as servers, closing(Deployment(servers, folder)) as deployment:
        deployment.migrate()
        outcome = run_site(deployment, Plan(seed, size), partial(print, flush=True))
    for name, figure in (outcome.figures | {"violations": len(outcome.violations)}).items():
        print(f"{name:38}{figure:>9,}")
    if outcome.violations:
        print(*outcome.violations[:40], sep="\n")
        sys.exit(f"The logs are kept in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
