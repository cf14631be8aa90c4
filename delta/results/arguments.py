"""Check the arguments of Python calls by the same rules as the values in a config file."""

from typing import TypeVar

import numpy as np

from delta.config.validation import convert

T = TypeVar("T")


def validate_arguments(settings: type[T], **arguments: object) -> T:
    """Return the arguments as an instance of a settings class, or raise InputError."""
    return convert(_to_builtins(arguments), settings)


def _to_builtins(value: object) -> object:
    """Turn NumPy values, slices, tuples and ranges into the lists and numbers that JSON has."""
    if isinstance(value, slice):
        value = [value.start, value.stop]
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if isinstance(value, dict):
        return {key: _to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_to_builtins(item) for item in value]
    return value
