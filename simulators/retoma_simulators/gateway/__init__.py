"""A simulated gateway: real MQTT in front of terminals that exist only in memory."""

from retoma_simulators.gateway.gateway import Gateway

__all__ = ["Gateway"]
