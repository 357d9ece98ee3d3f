"""deploy/compose/compose.yaml, as Compose reads it."""

import re

import yaml

from tests.harness.deployment import ROOT

FOLDER = ROOT / "deploy/compose"
SECRETS = ("RETOMA_API_KEY", "KAFKA_PASSWORD", "POSTGRES_PASSWORD", "MQTT_PASSWORD")
# The forms that the file uses: $$, ${NAME:-default} and ${NAME:?message}.
VARIABLE = re.compile(r"\$\$|\$\{(\w+):([-?])([^}]*)\}")


def services(variables):
    """Raises `KeyError` for a required variable that is not given."""

    def value(match):
        name, kind, default = match.groups()
        return "$" if not name else variables[name] if kind == "?" else variables.get(name, default)

    return yaml.safe_load(VARIABLE.sub(value, (FOLDER / "compose.yaml").read_text()))["services"]
