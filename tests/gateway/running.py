"""`retoma gateway` as an operator runs it."""

import json

from retoma_cli.local.mosquitto import reload_accounts, wait_for_account
from retoma_cli.local.service import RETOMA, HttpChild
from tests.harness import clean_environment


def section(device, terminal, **more):
    keys = {"id": device, "make": terminal.make, "url": terminal.url, "password": terminal.password} | more
    return "[[terminal]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def account(broker, gateway):
    """Gives its URL."""
    url = f"mqtt://{broker.accounts.add_gateway(gateway)}@127.0.0.1:{broker.port}"
    reload_accounts(broker.accounts.acl.parents[1])
    wait_for_account(url)
    return url


def start_gateway(folder, gateway, sections, url, port, heartbeat):
    """Does not wait for it. It is ready once the broker has taken its status."""
    config = folder / f"{gateway}.toml"
    config.write_text("\n".join([f'gateway = "{gateway}"', f"heartbeat = {heartbeat}", *sections]))
    command = [*RETOMA, "gateway", "--config", config, "--port", port]
    env = clean_environment() | {"RETOMA_MQTT_URL": url}
    child = HttpChild(gateway, command, folder / "logs" / f"{gateway}.log", env, port, "/readyz")
    child.start()
    return child
