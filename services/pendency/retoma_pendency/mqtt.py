from retoma.mqtt import RECEIVE_MAXIMUM, Connection, Refused, TooLarge

__all__ = ["RECEIVE_MAXIMUM", "Connection", "Refused", "TooLarge"]
