from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from retoma.settings import Seconds, Settings


def _names_a_broker(url: SecretStr) -> SecretStr:
    try:
        parts = urlsplit(url.get_secret_value())
        if parts.scheme in ("mqtt", "mqtts") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass  # Its message could quote part of the password.
    raise ValueError("must look like mqtt://user:password@host:port, or begin with mqtts:// for TLS")


class PendencySettings(Settings):
    mqtt_url: Annotated[SecretStr, AfterValidator(_names_a_broker)]
    pendency_interval: Seconds = 20
    pendency_min_age: Annotated[float, Field(ge=0, le=1e9)] = 30
    pendency_batch: Annotated[int, Field(ge=1, le=1000)] = 10
    pendency_max_retries: Annotated[int, Field(ge=0, le=10**6)] = 3
    pendency_gc_interval: Seconds = 1800
    pendency_window: Annotated[int, Field(ge=1, le=1000)] = 50
    pendency_expiry: Seconds = 300
    pendency_error_handler: Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")] | None = None
    pendency_handler_timeout: Seconds = 5

    @property
    def window(self) -> int:
        """Pacing always allows a full round."""
        return max(self.pendency_window, self.pendency_batch)
