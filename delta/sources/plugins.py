"""Sources that other packages add. docs/sources.md says how to write one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.metadata import EntryPoint, entry_points
from mmap import mmap
from pathlib import Path
from typing import Any

import numpy as np

from delta.config.source_settings import SourceSettings
from delta.errors import DeltaError, InputError, describe
from delta.model.names import match_name
from delta.sources.conventions.roles import role_of
from delta.sources.conventions.variables import Group
from delta.sources.files.array import ArraySource
from delta.sources.files.file_array import FileArray

ENTRY_POINT_GROUP = "delta.sources"


def installed_entry_points() -> dict[str, EntryPoint]:
    """Return the entry points of the sources that installed packages add, by kind."""
    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def find_entry_point(kind: str) -> EntryPoint | None:
    """Return the entry point of a kind, however its name is spelt, or None if there is none."""
    points = installed_entry_points()
    return points.get(match_name(kind, points))


class PluginSource(ArraySource):
    """A source whose named arrays come from another package's function, as if from a .npz file."""

    def _open_files(self, settings: SourceSettings, shot: int | None) -> dict[str, Group]:
        point = find_entry_point(settings.kind)
        assert point
        result = point.load()(self.path if settings.path else None, shot, **settings.options)
        if isinstance(result, AbstractContextManager):
            result = self._resources.enter_context(result)
        if "data" not in result:
            raise InputError(f'{point.value} gave no "data": return the samples under that name')
        used = [key for key in result if key in ("data", "mask", settings.time) or role_of(key)]
        units = {key: result[key] for key in result if key.lower().endswith(("unit", "units"))}
        return {self.name: Group.of({key: self._as_sliceable(result[key]) for key in used}, units)}

    def _paths(self) -> list[Path]:
        """Return the path if it is a file. A folder may hold every shot, and is not watched."""
        return [self.path] if self.path.is_file() else []

    def _as_sliceable(self, value: Any) -> Any:
        """Return a value as an array. A whole memory map is read from its file instead."""
        if isinstance(value, np.memmap) and isinstance(value.base, mmap) and value.mode == "r":
            with suppress(OSError):  # The file may have no name.
                path = Path(value.filename or "")
                file = self._resources.enter_context(path.open("rb"))
                is_fortran = not value.flags.c_contiguous
                return FileArray(lambda: file, value.offset, value.shape, value.dtype, is_fortran)
        if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "iuf":
            return np.ma.filled(value.astype(np.result_type(value, np.float32)), np.nan)
        return value if hasattr(value, "shape") and hasattr(value, "dtype") else np.asarray(value)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except DeltaError as error:
            raise InputError(f"{self.name}: {error}") from None
        except Exception as error:  # noqa: BLE001  (a plugin may raise anything)
            raise InputError(
                f"{self.name}: its reader failed ({describe(error)}): check source.path and "
                "source.options"
            ) from None
