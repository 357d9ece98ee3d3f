"""Every event and MQTT message, as pydantic models."""
