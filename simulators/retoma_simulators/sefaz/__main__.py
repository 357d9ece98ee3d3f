"""Runs the simulator until SIGTERM or Ctrl-C."""

import argparse
import asyncio
import signal
import ssl
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import web
from cryptography import x509

from retoma_simulators.sefaz import HOST, control, pki, soap
from retoma_simulators.sefaz.authority import Authority
from retoma_simulators.sefaz.failures import Failure
from retoma_simulators.sefaz.ledger import Ledger


async def serve(data: Path, port: int, control_port: int) -> None:
    folder = pki.ensure(data)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / pki.CA_CERTIFICATE)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.load_cert_chain(folder / pki.SERVER_IDENTITY)
    ledger = Ledger(data / "ledger.sqlite")
    authority = Authority(ledger, x509.load_pem_x509_certificate((folder / pki.CA_CERTIFICATE).read_bytes()))
    orders: list[Failure] = []

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as stack:
        stack.callback(ledger.close)
        # The control port opens last, so that its health check speaks for both.
        for app, app_port, context in (
            (soap.application(authority, ledger, orders), port, tls),
            (control.application(ledger, orders), control_port, None),
        ):
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, HOST, app_port, ssl_context=context, backlog=1024).start()
        await stop.wait()


def main() -> None:
    parser = argparse.ArgumentParser("python -m retoma_simulators.sefaz", description="A simulated SEFAZ.")
    parser.add_argument("--data", type=Path, required=True, help="folder for certificates and the ledger")
    parser.add_argument("--port", type=int, required=True, help="the web services, over mutual TLS")
    parser.add_argument("--control-port", type=int, required=True, help="failure orders and the ledger")
    arguments = parser.parse_args()
    try:
        asyncio.run(serve(arguments.data, arguments.port, arguments.control_port))
    except OSError as error:
        sys.exit(f"The SEFAZ simulator cannot start: {error}")


if __name__ == "__main__":
    main()
