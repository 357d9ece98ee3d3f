"""`python -m benchmarks`."""

import os
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

import aiohttp
import uvloop

from benchmarks import namespace, peers
from benchmarks.lab import Lab
from benchmarks.options import Options, parse
from benchmarks.report import Report
from benchmarks.suites import (
    nfe,
    pendencies,
    rebuild,
    scaling,
    shapes,
    side_by_side,
    soak,
    startup,
    takeover,
    waiting,
)
from retoma.errors import SetupError
from retoma_cli.local.jars import kafka_jars

# In the order in which they run. Those that can share an installation are neighbours.
SUITES = {
    "peers": side_by_side.run,
    "pendencies": pendencies.run,
    "shapes": shapes.run,
    "nfe": nfe.run,
    "rebuild": rebuild.run,
    "scaling": scaling.run,
    "takeover": takeover.run,
    "waiting": waiting.run,
    "soak": soak.run,
    "startup": startup.run,
}


def download(options: Options) -> None:
    kafka_jars()
    if "peers" in options.suites and options.engines != ["retoma"]:
        peers.install_libraries()
        if "restate" in options.engines:
            peers.install_restate_server()


async def measure(options: Options, report: Report, scratch: Path) -> None:
    # No limit on connections, and an idle one is dropped before any of the servers would close it.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=3)
    async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as http:
        lab = Lab(options, report, scratch, http)
        try:
            for suite in options.suites:
                report.suite, began = suite, time.monotonic()
                try:
                    await SUITES[suite](lab)
                except Exception as error:
                    # The other suites' figures are still worth having.
                    traceback.print_exc()
                    report.failures[suite] = repr(error)
                    await lab.clear(keep_data=True)
                print(f"{suite} took {time.monotonic() - began:.0f} s", flush=True)
        finally:
            await lab.clear()


def main() -> int:
    options = parse(SUITES)
    if not namespace.is_inside():
        download(options)
        namespace.restart_inside()
    namespace.raise_loopback()
    # The user's own settings would change the figures, or lead to a real installation.
    for name in [name for name in os.environ if name.upper().startswith(("RETOMA_", "RESTATE_", "DBOS_"))]:
        del os.environ[name]
    report, scratch = Report(options.sizes), Path(tempfile.mkdtemp(prefix="retoma-benchmark-"))
    try:
        uvloop.run(measure(options, report, scratch))
    except KeyboardInterrupt:
        return 130
    finally:
        report.show()
        if options.json:
            report.save(options.json)
        if report.failures:
            print(f"The logs and data are kept in {scratch}")
        else:
            shutil.rmtree(scratch)
    return 1 if report.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SetupError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
