"""Warnings that point at the user's own line, however deep in Delta they arise."""

import inspect
import warnings

PACKAGE = __name__.partition(".")[0]


def warn_user(message: str) -> None:
    """Give a UserWarning at the innermost line of the stack that is not Delta's."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] == PACKAGE:
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)
