"""Says why Kafka turns us away. Left alone, a client connects again and again, and its calls time out."""

import re
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from retoma.log import client_config
from retoma.settings import Settings

TIMEOUT = 3


def check_access(settings: Settings) -> None:
    """Raises `KafkaException` for a fault of TLS or of the login. Any other is left to the caller's calls."""
    errors = _connection_errors(settings)
    reasons = [reason for error in errors if (reason := _reason(error))]
    if errors and all(map(_is_silent, errors)):
        reasons.append(
            "it closes each connection. Check RETOMA_KAFKA_TLS, and whether it needs RETOMA_KAFKA_USERNAME"
        )
    if reasons:
        raise KafkaException(KafkaError(KafkaError._TRANSPORT, reasons[0]))


def _connection_errors(settings: Settings) -> list[KafkaError]:
    """Empty if any broker lets us in."""
    errors: list[KafkaError] = []
    config: dict[str, Any] = client_config(settings) | {"error_cb": errors.append}
    admin = AdminClient(config)
    answer = admin.describe_cluster(request_timeout=TIMEOUT)
    while not answer.done():
        admin.poll(0.005)
        tried_all = any(error.code() == KafkaError._ALL_BROKERS_DOWN for error in errors)
        # A broker that is starting or stopping also closes connections in silence, but not for long.
        if tried_all and not all(map(_is_silent, errors)):
            return errors
    return errors if answer.exception() else []


def _is_silent(error: KafkaError) -> bool:
    return error.code() == KafkaError._ALL_BROKERS_DOWN or "Disconnected" in error.str()


def _reason(error: KafkaError) -> str | None:
    # Without the broker and the timing, which would make each try look like a new fault.
    told = re.sub(r"^\S+: | \(after \d+ms .*", "", error.str())
    if error.code() == KafkaError._AUTHENTICATION:
        return (
            "it refuses the login. Check RETOMA_KAFKA_USERNAME, RETOMA_KAFKA_PASSWORD and "
            f"RETOMA_KAFKA_MECHANISM ({told})"
        )
    if "certificate verify failed" in told:
        return (
            "its certificate is not trusted. It must be in date, name the broker's host, and come from "
            "an authority in RETOMA_KAFKA_CA or, without that, one of the system's"
        )
    if re.search(r"alert (certificate|bad certificate|unknown ca)", told):
        return "it wants a client certificate that it trusts. Check RETOMA_KAFKA_CERTIFICATE"
    return told if error.code() == KafkaError._SSL and not _is_silent(error) else None
