"""A gateway's parts in the test's own event loop, with simulated terminals."""

import asyncio
import base64
import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

from retoma.mqtt import Connection
from retoma_gateway.commands import hand_out
from retoma_gateway.config import read_config
from retoma_gateway.uplink import Uplink
from retoma_gateway.versions import Versions
from retoma_gateway.worker import Worker
from retoma_simulators.gateway.photos import photo
from tests.gateway.running import section

PERSON, NAME = "employee-17", "Test Person Ação"
PHOTO, OTHER_PHOTO = photo(1), photo(2)


def command(version, data=PHOTO, person=PERSON, devices=("door",), name=NAME, kind="face", lasts=300):
    """With no data, a removal."""
    content = {
        "action": "enroll" if data else "remove",
        "kind": kind,
        "person": {"id": person, "name": name} if data else {"id": person},
        "targets": [{"device": device, "version": version} for device in devices],
        "expires_at": (datetime.now(UTC) + timedelta(seconds=lasts)).isoformat(),
    }
    return json.dumps(content | ({"data": base64.b64encode(data).decode()} if data else {})).encode()


async def eventually(condition):
    async with asyncio.timeout(60):
        while not (result := condition()):
            await asyncio.sleep(0.01)
    return result


class Ear(asyncio.Queue):
    """A connection, and the messages that it has been sent. It acks none by itself."""

    def __init__(self, client_id=""):
        super().__init__()
        self.connection = Connection(client_id, lambda _, message: self.put_nowait(message))

    async def next(self):
        return await asyncio.wait_for(self.get(), 60)

    async def until(self, payload):
        """Gives the payloads that came before it."""
        before = []
        while (heard := (await self.next()).payload) != payload:
            before.append(heard)
        return before


class Bench:
    def __init__(self, stack, http, folder):
        self._stack, self._http, self._folder = stack, http, folder
        self.versions = stack.enter_context(closing(Versions(folder / "versions")))
        self.workers, self.results, self._version = {}, asyncio.Queue(), 0
        self._report = lambda job, error: self.results.put_nowait((job, error))

    async def add(self, terminal, device="door", tls=None, **keys):
        await self._stack.enter_async_context(terminal.serving(tls=tls))
        (config := self._folder / "gateway.toml").write_text(
            'gateway = "gw1"\n' + section(device, terminal, **keys)
        )
        ((driver, settings),) = read_config(config).terminals
        self.workers[device] = Worker(driver(settings, self._http), self.versions, self._tell)
        self._run(self.workers[device].run())
        return terminal

    def connect(self, url, gateway="gw1", heartbeat=60):
        """From now on, commands come and results go through the broker."""
        uplink = Uplink(url, gateway, heartbeat)
        self._report, uplink.task = uplink.report, self._run(uplink.keep(self.hear))
        return uplink

    async def listen(self, url, *topics, client_id="", session=0):
        ear = Ear(client_id)
        await self._stack.enter_async_context(ear.connection.opened(url, session))
        for topic in topics:
            await ear.connection.subscribe(topic, 1)
        return ear

    def hear(self, payload):
        hand_out(payload, self.workers, self.versions, self._tell)

    async def result(self):
        return await asyncio.wait_for(self.results.get(), 60)

    async def ask(self, data=PHOTO, **fields):
        """Sends the next version, and gives `ok` or the error's code."""
        self._version += 1
        self.hear(command(self._version, data, **fields))
        _, self.error = await self.result()
        return self.error.code if self.error else "ok"

    def _tell(self, job, error):
        self._report(job, error)

    def _run(self, job):
        task = asyncio.create_task(job)
        self._stack.push_async_callback(_end, task)
        return task


async def _end(task):
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
