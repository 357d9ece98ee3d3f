"""Runs Retoma for tests: real servers, and each service as an OS process."""

from tests.harness.deployment import ROOT, Deployment, clean_environment, run_cli
from tests.harness.programs import program
from tests.harness.waiting import until

__all__ = ["ROOT", "Deployment", "clean_environment", "program", "run_cli", "until"]
