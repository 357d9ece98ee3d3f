"""Reception, as a caller sees it."""

from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from retoma.client import AsyncClient, CallFailed
from retoma_cli.checkup.findings import Finding, fail, is_local, ok, warn


async def check() -> AsyncIterator[Finding]:
    async with AsyncClient(timeout=10, patience=0) as client:
        try:
            await client.stats()
        except CallFailed as error:
            cause = str(error).removeprefix("gave up after 0 s: ")
            if error.status == 403:
                yield warn(f"It knows the key, which may not read: {cause}", "`status` needs the role read.")
            elif error.status == 401:
                yield fail(f"{client.url} refuses the key.", "Check RETOMA_API_KEY.")
            else:
                yield fail(cause, "Check RETOMA_URL, and that `retoma run reception` is running.")
        else:
            yield ok(f"{client.url} answers, and accepts the key.")
    address = urlsplit(client.url)
    if address.scheme == "http" and not is_local(address.hostname or ""):
        yield warn(
            "The key, documents and photos cross the network in clear.", "Put a TLS proxy in front of it."
        )
