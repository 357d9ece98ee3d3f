"""Runs process types in a unit test, with no servers, on the processor's own fold and attempts."""

from retoma.testing.run import Run
from retoma.testing.sandbox import AsyncSandbox, Sandbox, Stuck

__all__ = ["AsyncSandbox", "Run", "Sandbox", "Stuck"]
