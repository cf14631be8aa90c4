"""The file formats of the source kind "array", and the search for the format of a path."""

import os
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

from delta.config.source_settings import SourceSettings
from delta.errors import InputError, suggest
from delta.registry.sources import ARRAY_FORMATS
from delta.sources.conventions.variables import Group
from delta.sources.files.formats.base import ArrayFormat


def find_format(path: Path) -> str | None:
    """Return the name of the first format that recognises this file or folder, or None."""
    is_folder = os.path.isdir(path)  # noqa: PTH112  (never raises)
    names = [name for name, spec in ARRAY_FORMATS.items() if spec.is_folder == is_folder]
    names.sort(key=lambda name: -ARRAY_FORMATS[name].priority)
    return next((name for name in names if _format(name).recognises(path)), None)


def open_file(path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
    """Open a record of any known format, as `ArrayFormat.open` does, or raise InputError."""
    name = find_format(path)
    if name is None:
        if not path.stat().st_size:
            raise InputError("it is empty: check source.path, and that it has been written")
        *others, last = ARRAY_FORMATS
        raise InputError(
            f"it is not a {', '.join(others)} or {last} file: convert it, or check source.path"
        )
    spec = ARRAY_FORMATS[name]
    if spec.extra and not find_spec(spec.extra.module):
        raise InputError(
            f"it is a {name} file, and the library {spec.extra.module} is not installed: "
            f"pip install 'delta-ecei[{spec.extra.name}]'"
        )
    for key in settings.options:
        if key not in spec.options:
            remedy = suggest(key, spec.options) if spec.options else "remove it"
            raise InputError(f"source.options.{key} does not apply to a {name} file: {remedy}")
    return _format(name).open(path, settings, resources)


def _format(name: str) -> ArrayFormat:
    array_format: ArrayFormat = resolve_name(ARRAY_FORMATS[name].format_class)()
    return array_format
