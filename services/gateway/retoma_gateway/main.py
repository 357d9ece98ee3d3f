import asyncio
import signal
from contextlib import closing
from functools import partial
from pathlib import Path

import aiohttp
import structlog
from pydantic_settings import BaseSettings
from starlette.applications import Starlette

from retoma import web
from retoma.mqtt import MqttUrl
from retoma.settings import Settings, load
from retoma_gateway.commands import hand_out
from retoma_gateway.config import read_config
from retoma_gateway.uplink import Uplink
from retoma_gateway.versions import Versions
from retoma_gateway.worker import Worker

logger = structlog.get_logger()


class GatewaySettings(BaseSettings):
    model_config = Settings.model_config

    mqtt_url: MqttUrl
    host: str = "127.0.0.1"


async def serve(config_file: Path, port: int | None) -> None:
    """Stopping waits for nothing: a job that is cut short was not acked, so Retoma sends it again."""
    config, settings = read_config(config_file), load(GatewaySettings)
    uplink = Uplink(settings.mqtt_url.get_secret_value(), config.gateway, config.heartbeat)
    routes = web.health_routes(lambda: {"MQTT": reason} if (reason := uplink.link.reason) else {})
    server = None if port is None else web.Server(Starlette(routes=routes), settings.host, port)
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    with closing(Versions(config.state)) as versions:
        # Terminals are worked in parallel, however many there are.
        connector = aiohttp.TCPConnector(limit=0)
        async with (
            aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as http,
            asyncio.TaskGroup() as group,
        ):
            workers = {
                terminal.id: Worker(driver(terminal, http), versions, uplink.report)
                for driver, terminal in config.terminals
            }
            on_command = partial(hand_out, workers=workers, versions=versions, report=uplink.report)
            tasks = [group.create_task(worker.run()) for worker in workers.values()]
            tasks.append(group.create_task(uplink.keep(on_command)))
            if server:
                logger.info("listening", url=server.url)
                group.create_task(server.listen())
            await stopping.wait()
            logger.info("stopping")
            if server:
                server.should_exit = True
            for task in tasks:
                task.cancel()
