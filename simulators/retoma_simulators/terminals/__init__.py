"""Face terminals that answer over HTTP, written from descriptions of real ones. They recognise no face."""

from retoma_simulators.terminals.controlid import ControlId
from retoma_simulators.terminals.hikvision import Hikvision
from retoma_simulators.terminals.terminal import Terminal, digest

__all__ = ["ControlId", "Hikvision", "Terminal", "digest"]
