"""The same process types, on workers with a guard broken on purpose.

A partition's new owner no longer waits for the steps that the last one said it was still finishing.
"""

from retoma.ownership import Fate, Ownership
from tests.chaos.app import order, plain_order

__all__ = ["order", "plain_order"]

Ownership.fate = lambda *_: Fate.LET_GO
