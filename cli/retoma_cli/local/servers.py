"""The three servers together."""

from retoma_cli.local.child import Child, wait_until_ready
from retoma_cli.local.folder import DataFolder
from retoma_cli.local.kafka import Kafka
from retoma_cli.local.mosquitto import Mosquitto
from retoma_cli.local.postgres import Postgres


class Servers:
    def __init__(self, folder: DataFolder, brokers: int = 1) -> None:
        # A missing system package is reported before Kafka's download begins.
        self.postgres = Postgres(folder)
        self.mosquitto = Mosquitto(folder)
        self.brokers = [Kafka(folder, node, brokers) for node in range(1, brokers + 1)]
        self.kafka = self.brokers[0]
        # The slowest to start goes first.
        self.all: list[Child] = [*self.brokers, self.postgres, self.mosquitto]

    def start(self) -> None:
        """Returns once all of them are ready."""
        for server in self.all:
            server.start()
        wait_until_ready(self.all)
        for broker in self.brokers:
            broker.warm()

    def settings(self, database: str) -> dict[str, str]:
        """The variables that lead a service here."""
        return {
            "RETOMA_KAFKA": ",".join(broker.address for broker in self.brokers),
            "RETOMA_DATABASE_URL": self.postgres.url(database),
            "RETOMA_MQTT_URL": self.mosquitto.url,
        }

    def close(self) -> None:
        for server in self.all:
            server.terminate()
        for server in self.all:
            server.stop()
        self.postgres.close()
