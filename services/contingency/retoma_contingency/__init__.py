"""Finds processes that are due, stale or never announced, and sets them going."""
