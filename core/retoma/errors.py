class SetupError(Exception):
    """Something that only the operator can mend. The message says what, and needs no traceback."""
