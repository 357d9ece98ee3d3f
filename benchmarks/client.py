"""What the client and `retoma submit` cost, against the installation in RETOMA_URL and RETOMA_API_KEY.

It needs the process type of tests/cli/greetings.py, and leaves 30,000 processes behind.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp

from benchmarks.load import CONNECTIONS, in_parallel
from retoma.client import AsyncClient, Client

COUNT, ROUNDS = 2000, 3
DOCUMENTS = [{"name": f"employee-{n}"} for n in range(COUNT)]


async def bare_aiohttp() -> None:
    url, key = os.environ["RETOMA_URL"] + "/v1/submit/greeting", os.environ["RETOMA_API_KEY"]
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {key}"}) as session:

        async def submit(document: object) -> None:
            async with session.post(url, json=document, raise_for_status=True) as reply:
                await reply.json()

        await in_parallel(submit, DOCUMENTS, CONNECTIONS)


async def awaited() -> None:
    async with AsyncClient() as client:
        await in_parallel(lambda document: client.submit("greeting", document), DOCUMENTS, CONNECTIONS)


def in_threads() -> None:
    with Client() as client, ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(lambda document: client.submit("greeting", document), DOCUMENTS))


def in_batches() -> None:
    with Client() as client:
        client.submit_batch("greeting", DOCUMENTS)


def cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for number, document in enumerate(DOCUMENTS):
            Path(folder, f"{number}.json").write_text(json.dumps(document, indent=2))
        command = [sys.executable, "-m", "retoma_cli", "submit", "greeting", folder, "--again"]
        ways: dict[str, Callable[[], object]] = {
            "bare aiohttp": lambda: asyncio.run(bare_aiohttp()),
            "AsyncClient.submit": lambda: asyncio.run(awaited()),
            "Client.submit": in_threads,
            "Client.submit_batch": in_batches,
            "retoma submit": lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL),
        }
        rates, costs = defaultdict(list), defaultdict(list)
        for name, way in [*ways.items()] * ROUNDS:
            began, cpu = time.perf_counter(), cpu_seconds()
            way()
            rates[name].append(COUNT / (time.perf_counter() - began))
            costs[name].append((cpu_seconds() - cpu) / COUNT * 1e6)
    for name in ways:
        rate, cost = statistics.median(rates[name]), statistics.median(costs[name])
        print(f"{name:20} {rate:7,.0f} a second {cost:5.0f} µs of the caller's CPU for each")


if __name__ == "__main__":
    main()
