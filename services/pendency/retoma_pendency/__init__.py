"""Sends templates to gateways, and goes on until each device has confirmed."""
