"""Runs one simulated terminal of each make on loopback, and prints a gateway's configuration for them."""

import argparse
import asyncio
import contextlib

from aiohttp import web

from retoma_simulators.terminals import ControlId, Hikvision
from retoma_simulators.terminals.terminal import LOOPBACK


async def serve(gateway: str, port: int, latency: float) -> None:
    terminals = {"door-1": ControlId(latency=latency), "door-2": Hikvision(latency=latency)}

    async def holdings(_: web.BaseRequest) -> web.Response:
        return web.json_response({device: terminal.holdings() for device, terminal in terminals.items()})

    runner = web.ServerRunner(web.Server(holdings, access_log=None))
    await runner.setup()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, LOOPBACK, port).start()
        lines = [f"# What they hold: http://{LOOPBACK}:{runner.addresses[0][1]}", f'gateway = "{gateway}"']
        for number, (device, terminal) in enumerate(terminals.items(), 1):
            await stack.enter_async_context(terminal.serving(port and port + number))
            keys = {"id": device, "make": terminal.make, "url": terminal.url, "password": terminal.password}
            lines += ["", "[[terminal]]", *(f'{key} = "{value}"' for key, value in keys.items())]
        print("\n".join(lines), flush=True)
        await asyncio.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser("python -m retoma_simulators.terminals", description=__doc__)
    parser.add_argument("--gateway", default="gw1", help="the gateway's id")
    parser.add_argument("--port", type=int, default=0, help="shows what they hold; they take the next two")
    parser.add_argument("--latency", type=float, default=0.3, help="seconds for each face")
    options = parser.parse_args()
    try:
        asyncio.run(serve(options.gateway, options.port, options.latency))
    except (OSError, OverflowError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
