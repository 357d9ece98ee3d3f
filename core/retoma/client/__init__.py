"""A typed client of Retoma's HTTP API, blocking and for asyncio."""

from retoma.client.awaited import AsyncClient
from retoma.client.blocking import Client
from retoma.client.errors import BadArgument, CallFailed, InDoubt, NotFound, Refused, Unavailable
from retoma.client.models import Accepted, ProcessInfo
from retoma.client.submits import BatchFailed

__all__ = [
    "Accepted",
    "AsyncClient",
    "BadArgument",
    "BatchFailed",
    "CallFailed",
    "Client",
    "InDoubt",
    "NotFound",
    "ProcessInfo",
    "Refused",
    "Unavailable",
]
