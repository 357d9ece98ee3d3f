"""Retoma's benchmark. README.md gives the method."""
