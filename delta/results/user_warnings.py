"""Warnings that point at the user's own line, however deep in Delta they arise."""

import inspect
import warnings

# A cached property puts a frame of functools between two of Delta's.
PACKAGES = {__name__.partition(".")[0], "functools"}


def warn_user(message: str) -> None:
    """Give a UserWarning at the innermost line of the stack that is not Delta's."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in PACKAGES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)
