from typing import Annotated

from pydantic import Field

from retoma.mqtt import MqttUrl
from retoma.settings import Seconds, Settings
from retoma_schemas.mqtt import EXPIRY


class PendencySettings(Settings):
    mqtt_url: MqttUrl
    pendency_interval: Seconds = 20
    pendency_min_age: Annotated[float, Field(ge=0, le=1e9)] = 30
    pendency_batch: Annotated[int, Field(ge=1, le=1000)] = 10
    pendency_max_retries: Annotated[int, Field(ge=0, le=10**6)] = 3
    pendency_gc_interval: Seconds = 1800
    pendency_window: Annotated[int, Field(ge=1, le=1000)] = 50
    pendency_expiry: Seconds = EXPIRY
    pendency_error_handler: Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")] | None = None
    pendency_handler_timeout: Seconds = 5

    @property
    def window(self) -> int:
        """Pacing always allows a full round."""
        return max(self.pendency_window, self.pendency_batch)
