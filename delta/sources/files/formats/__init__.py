"""The file formats of the source kind "array", and the search for the format of a path."""

import os
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name

from delta.errors import InputError
from delta.registry.sources import ARRAY_FORMATS
from delta.sources.files.formats.base import ArrayFormat, Arrays


def find_format(path: Path) -> ArrayFormat | None:
    """Return the first format in the table that recognises this file or folder, or None."""
    is_folder = os.path.isdir(path)  # noqa: PTH112  (never raises)
    specs = [spec for spec in ARRAY_FORMATS.values() if spec.is_folder == is_folder]
    for spec in sorted(specs, key=lambda spec: -spec.priority):
        candidate: ArrayFormat = resolve_name(spec.format_class)()
        if candidate.recognises(path):
            return candidate
    return None


def open_arrays(path: Path, dataset: str | None, resources: ExitStack) -> Arrays:
    """Open a record of any known format, as `ArrayFormat.open` does, or raise InputError."""
    if array_format := find_format(path):
        return array_format.open(path, dataset or "data", resources)
    *others, last = ARRAY_FORMATS
    raise InputError(
        f"it is not a {', '.join(others)} or {last} file: convert it, or check source.path"
    )
