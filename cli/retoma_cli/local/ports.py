"""Loopback ports that stay ours while their server is down."""

import random
import socket
from pathlib import Path

from retoma.errors import SetupError

LOOPBACK = "127.0.0.1"


class Ports:
    """Claims a TCP port by holding the UDP port of the same number.

    Every copy of Retoma does so before it uses a port, so two that start together never pick the same
    one, and the system drops the claim when its holder dies.
    """

    def __init__(self) -> None:
        self._claims: list[socket.socket] = []

    def claim(self, port: int) -> bool:
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((LOOPBACK, port))
            with socket.create_server((LOOPBACK, port)):
                self._claims.append(claim)
                return True
        except OSError:
            claim.close()
            return False

    def choose(self, *preferred: int) -> int:
        for port in (*preferred, *random.SystemRandom().sample(_candidates(), 200)):
            if self.claim(port):
                return port
        raise SetupError(f"No port is free on {LOOPBACK}.")

    def release(self) -> None:
        while self._claims:
            self._claims.pop().close()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def _candidates() -> range:
    """Ports that the system never gives to an outgoing connection, if it leaves enough of those."""
    setting = Path("/proc/sys/net/ipv4/ip_local_port_range")
    low, high = map(int, setting.read_text().split()) if setting.exists() else (49152, 65535)
    spare = max(range(20000, low), range(max(high + 1, 20000), 65536), key=len)
    return spare if len(spare) >= 1000 else range(20000, 65536)
