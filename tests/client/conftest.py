import asyncio
import inspect

import pytest

from retoma.client import AsyncClient, Client


class Awaiting:
    """Drives an AsyncClient from a plain test, so that one test covers both clients."""

    def __init__(self, runner, client):
        self._runner, self._client = runner, client

    def __getattr__(self, name):
        async def finish(begun):
            return await begun if inspect.iscoroutine(begun) else [item async for item in begun]

        return lambda *arguments, **options: self._runner.run(
            finish(getattr(self._client, name)(*arguments, **options))
        )


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    """Takes a client's arguments. Tests that use it run once for each client."""
    made = []
    with asyncio.Runner() as runner:

        def connect(*arguments, **options):
            if request.param == "blocking":
                made.append(Client(*arguments, **options))
            else:
                made.append(Awaiting(runner, AsyncClient(*arguments, **options)))
            return made[-1]

        yield connect
        for client in made:
            client.close()
