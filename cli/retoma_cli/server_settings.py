"""The settings of one server, for the commands that can do without the others."""

from pydantic import SecretStr

from retoma.mqtt import MqttUrl
from retoma.settings import Settings


class KafkaSettings(Settings):
    database_url: SecretStr = SecretStr("")


class PostgresSettings(Settings):
    kafka: str = ""


class MqttSettings(KafkaSettings):
    kafka: str = ""
    mqtt_url: MqttUrl
