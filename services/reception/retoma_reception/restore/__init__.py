"""Brings business tables that came from a backup up to the log, as far as the log allows."""
