import os
import shutil

import pytest


def program(*names):
    """The first of these that is on PATH. With none, the test is skipped, or in CI fails."""
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{' or '.join(names)} is not installed")
    return found
