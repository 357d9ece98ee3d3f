"""Settings that the services share, from `RETOMA_*` environment variables."""

from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    PostgresDsn,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from retoma.errors import SetupError


def _split(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _checked_url(url: SecretStr) -> SecretStr:
    # The driver's own error would quote a piece of the password.
    try:
        PostgresDsn(text := url.get_secret_value())
        if "#" in text or "@" in urlsplit(text).path:
            raise ValueError
    except ValueError:
        raise ValueError(
            "give postgresql://user:password@host:port/database, percent-encoding / # ? @ in the password"
        ) from None
    return url


Seconds = Annotated[float, Field(gt=0, le=1e9, allow_inf_nan=False)]
CommaList = Annotated[list[str], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RETOMA_", env_ignore_empty=True, frozen=True)

    kafka: str
    database_url: Annotated[SecretStr, AfterValidator(_checked_url)]
    # Begins the name of every topic and consumer group, so that installations can share a cluster.
    topic_prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,100}$")] = "retoma"
    # Used once, when the topics are created.
    partitions: Annotated[PositiveInt, Field(le=1000)] = 8
    instance_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,128}$")] | None = None
    host: str = "127.0.0.1"
    shutdown_grace: Seconds | None = None
    stale_after: Seconds = 300

    def topic(self, name: str) -> str:
        return f"{self.topic_prefix}.{name}"


Loaded = TypeVar("Loaded", bound=BaseSettings)


def load(kind: type[Loaded]) -> Loaded:
    """Reads the environment. The error names each variable at fault, and never shows a value."""
    try:
        return kind()
    except ValidationError as error:
        faults = [
            f"RETOMA_{'.'.join(map(str, fault['loc'])).upper()}: "
            + ("is not set" if fault["type"] == "missing" else fault["msg"])
            for fault in error.errors()
        ]
        raise SetupError("; ".join(faults)) from None
    except SettingsError as error:
        raise SetupError(f"A RETOMA_ variable is not valid JSON: {error}") from None
