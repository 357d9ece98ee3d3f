"""Accounts in a Mosquitto's `password_file` and `acl_file`. Other lines are left as they are."""

import base64
import fcntl
import hashlib
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from retoma.errors import SetupError
from retoma_schemas.mqtt import topic

# What mosquitto_passwd 2.0 writes. The passwords are random, so more rounds would add nothing.
ROUNDS, SALT_BYTES = 101, 12


class Accounts(NamedTuple):
    passwords: Path
    acl: Path

    def add_gateway(self, gateway: str) -> str:
        """Gives `user:password`."""
        user, password = user_of(gateway), secrets.token_hex(16)
        rights = [
            f"read {topic(gateway, 'commands')}",
            f"write {topic(gateway, 'acks')}",
            f"write {topic(gateway, 'status')}",
        ]
        with self._editing() as (passwords, acl):
            if _strike(user, passwords, acl):
                raise SetupError(
                    f"The gateway {gateway} has an account. To get a new password, remove it first."
                )
            _enter(user, password, rights, passwords, acl)
        return f"{user}:{password}"

    def remove_gateway(self, gateway: str) -> None:
        with self._editing() as (passwords, acl):
            if not _strike(user_of(gateway), passwords, acl):
                raise SetupError(f"The gateway {gateway} has no account in {self.passwords}.")

    def put(self, user: str, password: str, rights: Sequence[str]) -> None:
        with self._editing() as (passwords, acl):
            _strike(user, passwords, acl)
            _enter(user, password, rights, passwords, acl)

    @contextmanager
    def _editing(self) -> Iterator[tuple[list[bytes], list[bytes]]]:
        if self.passwords.samefile(self.acl):
            raise SetupError(f"{self.acl} cannot be both the password file and the ACL file.")
        with _lines(self.passwords) as passwords, _lines(self.acl) as acl:
            if any(line.startswith((b"user ", b"topic ", b"pattern ")) for line in passwords):
                raise SetupError(f"{self.passwords} is an ACL file, not a password file.")
            yield passwords, acl


def user_of(gateway: str) -> str:
    """With a prefix, no gateway's id can name an account that is for something else."""
    return f"gateway-{gateway}"


@contextmanager
def _lines(path: Path) -> Iterator[list[bytes]]:
    """Writes in place, which keeps the owner and the mode, and reaches a container that mounts the file."""
    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        lines = file.read().splitlines()
        yield lines
        file.seek(0)
        file.write(b"".join(line + b"\n" for line in lines))
        file.truncate()
        os.fsync(file.fileno())


def _strike(user: str, passwords: list[bytes], acl: list[bytes]) -> bool:
    """Says whether the user had a password."""
    name, count = user.encode(), len(passwords)
    passwords[:] = [line for line in passwords if line.partition(b":")[0].strip() != name]
    kept, is_theirs = [], False
    for line in acl:
        # A `topic` line belongs to the last `user` above it, and a `pattern` line to everybody.
        keyword, *rest = line.split() or [b""]
        if keyword == b"user":
            is_theirs = rest == [name]
        if not (is_theirs and keyword in (b"user", b"topic")):
            kept.append(line)
    acl[:] = kept
    return len(passwords) < count


def _enter(user: str, password: str, rights: Sequence[str], passwords: list[bytes], acl: list[bytes]) -> None:
    salt = secrets.token_bytes(SALT_BYTES)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, ROUNDS)
    passwords.append(f"{user}:$7${ROUNDS}$".encode() + b"$".join(map(base64.b64encode, (salt, digest))))
    acl += [f"user {user}".encode(), *(f"topic {right}".encode() for right in rights)]
