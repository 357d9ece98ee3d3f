from contextlib import AsyncExitStack, ExitStack, closing

import aiohttp
import pytest

from retoma_cli.local.folder import DataFolder
from retoma_cli.local.mosquitto import Mosquitto
from tests.gateway.bench import Bench


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def bench(tmp_path, monkeypatch):
    monkeypatch.setattr("retoma_gateway.worker.PAUSES", (0, 0))
    async with AsyncExitStack() as stack:
        yield Bench(stack, await stack.enter_async_context(aiohttp.ClientSession()), tmp_path)


@pytest.fixture
def start_broker(tmp_path):
    """Starts the Mosquitto of `retoma dev`, with these lines added to its configuration."""
    with ExitStack() as stack:

        def start(*lines):
            folder = stack.enter_context(closing(DataFolder(tmp_path / "data")))
            broker = Mosquitto(folder)
            broker.folder, broker.home = folder, broker.accounts.acl.parent
            with (broker.home / "mosquitto.conf").open("a") as configuration:
                print(*lines, sep="\n", file=configuration)
            stack.callback(broker.kill)
            broker.start()
            broker.wait_ready()
            return broker

        yield start


@pytest.fixture
def broker(start_broker):
    return start_broker()
