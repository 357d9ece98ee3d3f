"""The gateway: takes commands from MQTT to the terminals of one site."""
