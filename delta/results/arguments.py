"""Python arguments, checked as a config's values are."""

from typing import TypeVar

import numpy as np

from delta.config.validation import convert

T = TypeVar("T")


def validate_arguments(settings: type[T], **arguments: object) -> T:
    return convert({key: _plain(value) for key, value in arguments.items()}, settings)


def _plain(value: object) -> object:
    """A config knows nothing of NumPy, or of slices."""
    if isinstance(value, slice):
        value = [value.start, value.stop]
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple | range) else value
