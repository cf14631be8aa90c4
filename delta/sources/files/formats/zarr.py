"""Zarr folders of version 2 or 3, with xarray's names of dimensions or without."""

import base64
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from delta.config.source_settings import SourceSettings
from delta.sources.conventions.variables import Group, Members, Variable
from delta.sources.files.formats.base import ArrayFormat

MARKER_FILES = ("zarr.json", ".zgroup", ".zarray")
DIMS_ATTRIBUTE = "_ARRAY_DIMENSIONS"  # This is xarray's, for version 2.


class ZarrFormat(ArrayFormat):
    """A Zarr group or array. xarray would refuse one without names of dimensions."""

    def recognises(self, path: Path) -> bool:
        """Return whether the folder has Zarr's metadata."""
        return any((path / name).is_file() for name in MARKER_FILES)

    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """Open the folder, and return its root group. A single array is called "data"."""
        import zarr

        store = zarr.storage.LocalStore(path, read_only=True)
        node = zarr.open(store, mode="r")
        if isinstance(node, zarr.Array):
            return Group({"data": _variable("data", node)})
        # Consolidated metadata may be older than the arrays' own.
        return _group(zarr.open_group(store, mode="r", use_consolidated=False), path)


def _group(group: Any, folder: Path) -> Group:
    def members() -> Members:
        # Zarr's own listing warns of any stray file.
        names = [each.name for each in folder.iterdir() if ZarrFormat().recognises(each)]
        nodes = ((name, group[name]) for name in names)
        return {
            name: _variable(name, node) if hasattr(node, "shape") else _group(node, folder / name)
            for name, node in nodes
        }

    return Group(members, dict(group.attrs))


def _variable(name: str, array: Any) -> Variable:
    attrs = dict(array.attrs)
    is_from_xarray_2 = DIMS_ATTRIBUTE in attrs
    dims = attrs.pop(DIMS_ATTRIBUTE, None) or getattr(array.metadata, "dimension_names", None) or ()
    if isinstance(fill := attrs.get("_FillValue"), str) and array.dtype.kind == "f":
        attrs["_FillValue"] = _decode_fill(fill)
    # Zarr gives this for what was never written. Its default of 0 is also a valid sample.
    unwritten = array.metadata.fill_value
    if array.dtype.kind in "iuf" and unwritten is not None and (unwritten or is_from_xarray_2):
        attrs.setdefault("_FillValue", unwritten)
    return Variable(name, array, tuple(dim or "" for dim in dims), attrs, array.chunks)


def _decode_fill(text: str) -> float:
    """Return a fill value that is text: a number, or in version 3 xarray's base 64 of a double."""
    if text.endswith("="):
        return float(np.frombuffer(base64.standard_b64decode(text), "<f8")[0])
    return float(text)
