"""Carries out a schedule on a deployment, and writes down what it did."""

import asyncio
import threading
import time

from confluent_kafka.admin import AdminClient

from retoma_cli.local.ports import is_listening
from tests.chaos.ledgers import SERVERS, Fault
from tests.harness import until

READY_WITHIN = 45


class Saboteur:
    """`services` has a child for each (name, copy). Each target gets a thread, so that faults overlap."""

    def __init__(self, deployment, services):
        self.faults = []
        self._deployment, servers = deployment, deployment.servers
        self._children = services | {(name, 1): getattr(servers, name) for name in SERVERS}
        self._dismissed = threading.Event()

    async def carry_out(self, strikes):
        """Returns once every target is healed."""
        start, places = time.monotonic(), {(strike.target, strike.copy) for strike in strikes}
        try:
            async with asyncio.TaskGroup() as group:
                for place in places:
                    its_own = [strike for strike in strikes if (strike.target, strike.copy) == place]
                    group.create_task(asyncio.to_thread(self._harass, its_own, start))
        finally:
            self._dismissed.set()

    def stop_services(self):
        """Each must have reconnected by now. Afterwards no step can run, so their ledger is whole."""
        services = [(name, child) for (name, _), child in self._children.items() if name not in SERVERS]
        deadline = time.monotonic() + READY_WITHIN
        for name, child in services:
            self._revive(name, child)
            while not child.is_ready():
                if time.monotonic() > deadline:
                    self._note("not ready", name, child.pid, time.time())
                    break
                time.sleep(0.1)
        for _, child in services:
            child.terminate()
        for name, child in services:
            if child.wait(120) != 0:
                self._note("crash", name, child.pid, time.time())

    def _harass(self, strikes, start):
        for strike in strikes:
            if self._dismissed.wait(start + strike.at - time.monotonic()):
                return
            if strike.action == "rebuild":
                self._rebuild()
            else:
                self._strike(strike)

    def _strike(self, strike):
        name = strike.target
        child = self._leader() if name == "kafka" else self._children[name, strike.copy]
        self._revive(name, child)
        pid, began = child.pid, time.time()
        if strike.action == "freeze":
            child.freeze()
        elif strike.action == "kill":
            child.kill()
        elif child.stop(grace=120) != 0 and name not in SERVERS:
            self._note("crash", name, pid, began)
        if strike.seconds is not None:
            self._dismissed.wait(strike.seconds)
            if strike.action == "freeze":
                child.thaw()
            else:
                self._start(name, child)
        self._note(strike.action, name, pid, began)

    def _leader(self):
        """The broker that leads the first partition of the processes."""
        brokers, topic = self._deployment.servers.brokers, f"{self._deployment.prefix}.processes"
        if len(brokers) == 1:
            return brokers[0]
        admin = AdminClient({"bootstrap.servers": self._deployment.env["RETOMA_KAFKA"], "log_level": 0})
        node = until(lambda: max(0, admin.list_topics(topic, timeout=30).topics[topic].partitions[0].leader))
        return brokers[node - 1]

    def _rebuild(self):
        began = time.time()
        rebuild = self._deployment.run_cli("rebuild")
        with (self._deployment.folder / "logs/rebuild.log").open("a") as log:
            log.write(rebuild.stdout + rebuild.stderr)
        # It may give up when a server goes away under it. That must do no harm either.
        self._note("failed rebuild" if rebuild.returncode else "rebuild", "rebuild", None, began)

    def _revive(self, name, child):
        if not child.running:
            self._note("crash", name, child.pid, time.time())
            self._start(name, child)

    def _start(self, name, child):
        child.start()
        if name in SERVERS:
            child.wait_ready()
        else:
            # It cannot be ready while a server is down, but it heeds SIGTERM from here on.
            until(lambda: is_listening(child.port) or not child.running)
        if name == "kafka":
            child.warm()

    def _note(self, action, name, pid, began):
        self.faults.append(Fault(action, name, pid, began, time.time()))
