import inspect
import time

import pytest


def until(condition, timeout=60, interval=0.05):
    """Calls `condition` until it gives something truthy, and returns that.

    A failed `assert` in it counts as "not yet", and is shown if time runs out.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            source = inspect.getsource(condition) if inspect.isfunction(condition) else repr(condition)
            pytest.fail(f"Not true after {timeout} s:\n{source.rstrip()}\nIt last gave: {last!r}")
        time.sleep(interval)
