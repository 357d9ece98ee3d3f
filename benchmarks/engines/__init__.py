"""Starts each engine and talks to it."""
