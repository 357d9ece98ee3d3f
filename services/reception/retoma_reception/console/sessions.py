"""Who is signed in. A cookie is a key's name and a random token, and holds nothing of the key itself."""

import secrets
from dataclasses import dataclass

from retoma.database import Pool, queries
from retoma_reception.keys import Key, Keyring, digest

SQL = queries("retoma_reception.console", "sessions.sql")


@dataclass
class Sessions:
    db: Pool
    keyring: Keyring
    seconds: float

    async def open(self, key: Key) -> str:
        cookie = new_cookie(key.name)
        await self.db.execute(SQL["open"], _stored(cookie, key), self.seconds)
        return cookie

    async def key_of(self, cookie: str) -> Key | None:
        name = cookie.rpartition(".")[0]
        key = await self.keyring.named(name) if name else None
        return key if key and await self.db.fetchval(SQL["is_open"], _stored(cookie, key)) else None

    async def close(self, cookie: str) -> None:
        if key := await self.key_of(cookie):
            await self.db.execute(SQL["close"], _stored(cookie, key))


def new_cookie(name: str = "") -> str:
    """With no name, it serves only to protect the sign-in form."""
    return f"{name}.{secrets.token_hex(32)}"


def csrf_token(cookie: str) -> str:
    return digest(b"csrf " + cookie.encode()).hex()


def _stored(cookie: str, key: Key) -> bytes:
    """Depends on the key, so that a new value of RETOMA_API_KEY ends the sessions of the old one."""
    return digest(key.sha256 + cookie.encode())
