"""Clients that ask again until they get an answer, and write down what they were told."""

import asyncio
import contextlib
import itertools
import json
import time
from collections import defaultdict

import aiohttp

from tests.chaos.ledgers import Order

# An impatient client repeats a submit that a frozen reception will still store, later.
IMPATIENT = aiohttp.ClientTimeout(sock_read=5)
# A change of a person has no key. One that was abandoned could land after the next, so none is.
PATIENT = aiohttp.ClientTimeout()
GIVE_UP_AFTER = 180


class Clients:
    def __init__(self, urls, api_key, ledgers):
        self.repeats = 0
        self._urls, self._api_key, self._ledgers = itertools.cycle(urls), api_key, ledgers
        self._turns = defaultdict(asyncio.Lock)
        self._holdings = {}
        self._submitters, self._cancellers, self._clerks = (asyncio.Semaphore(n) for n in (64, 16, 16))

    async def work(self, submissions, changes, seconds):
        """Spreads the requests evenly over that many seconds."""
        async with (
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {self._api_key}"}) as self._http,
            asyncio.TaskGroup() as self._tasks,
        ):
            self._tasks.create_task(self._spread(self._submit, submissions, seconds))
            self._tasks.create_task(self._spread(self._change, changes, seconds))
        for person, holdings in self._holdings.items():
            self._ledgers.asked |= {(device, person): digest for device, digest in holdings.items()}

    async def _spread(self, request, items, seconds):
        start = time.monotonic()
        for number, item in enumerate(items):
            await asyncio.sleep(start + seconds * number / len(items) - time.monotonic())
            self._tasks.create_task(request(item))

    async def _submit(self, group):
        lines = [{"key": f"order-{each.document['number']}", "input": each.document} for each in group]
        if len(group) == 1:
            path, request = "", {"json": lines[0]["input"], "headers": {"Idempotency-Key": lines[0]["key"]}}
        else:
            path, request = "/batch", {"data": "\n".join(map(json.dumps, lines))}
        async with self._submitters:
            reply = await self._ask("POST", f"/v1/submit/{group[0].type}{path}", {202}, IMPATIENT, **request)
        if reply is None:
            return
        for submission, item in zip(group, reply.get("items", [reply]), strict=True):
            if not item["id"]:
                self._ledgers.complaints.append(f"a line of a batch was refused: {item}")
                continue
            order = Order(submission.document["number"], item["id"], submission.ending, submission.cancel)
            self._ledgers.orders.append(order)
            if submission.cancel:
                self._tasks.create_task(self._cancel(order))

    async def _cancel(self, order):
        # 409 says that it came too late.
        expected = {202, 409} if order.ending else {202}
        async with self._cancellers:
            await self._ask("POST", f"/v1/processes/{order.process_id}/cancel", expected, IMPATIENT)

    async def _change(self, change):
        async with self._turns[change.person], self._clerks:
            if await self._ask(change.method, change.path, {202}, PATIENT, json=change.body):
                self._holdings[change.person] = change.holdings

    async def _ask(self, method, path, expected, timeout, **request):
        """Tries the receptions in turn. Gives the reply, or None after a complaint."""
        deadline, complaint = time.monotonic() + GIVE_UP_AFTER, f"no answer in {GIVE_UP_AFTER} s"
        while time.monotonic() < deadline:
            with contextlib.suppress(aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
                async with self._http.request(
                    method, next(self._urls) + path, timeout=timeout, **request
                ) as reply:
                    text = await reply.text()
                if reply.status in expected:
                    return json.loads(text)
                if reply.status != 503 or "Retry-After" not in reply.headers:
                    complaint = f"{reply.status} {text}"
                    break
            self.repeats += 1
            await asyncio.sleep(0.25)
        self._ledgers.complaints.append(f"{method} {path} at {time.time():.3f}: {complaint}")
        return None
