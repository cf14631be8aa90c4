"""Brings MATLAB's and IDL's values, as SciPy loads them, into the form of variables and groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from delta.sources.conventions.units import as_text
from delta.sources.conventions.variables import Group, Variable


def group_of(values: Mapping[str, Any]) -> Group:
    """Return named values as a group. A structure or a list of arrays becomes a group in it."""
    members = ((name, _member(name, value)) for name, value in values.items())
    return Group({name: member for name, member in members if member is not None})


def _member(name: str, value: Any) -> Variable | Group | None:
    array = np.asarray(value)
    if array.dtype.names:
        structures = [
            group_of({field: each[field] for field in array.dtype.names}) for each in array.ravel()
        ]
        return structures[0] if len(structures) == 1 else Group(_numbered(name, structures))
    if not array.dtype.hasobject:
        return Variable(name, array, is_column_major=True) if array.size else None
    items = [np.asarray(item) for item in array.ravel()]
    if all(item.dtype.kind in "SU" and item.size <= 1 for item in items):
        return Variable(name, np.array([as_text(item) if item.size else "" for item in items]))
    if any(item.dtype.hasobject and not item.ndim and not item.dtype.names for item in items):
        return None  # This is a sparse matrix, a null pointer or the like.
    return group_of(_numbered(name, items))


def _numbered(name: str, items: list[Any]) -> dict[str, Any]:
    return {f"{name}{number}": item for number, item in enumerate(items, 1)}
