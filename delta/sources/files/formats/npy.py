"""NumPy's .npy files, which hold one array, read a slice at a time."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from delta.config.source_settings import SourceSettings
from delta.sources.conventions.variables import Group
from delta.sources.files.file_array import FileArray
from delta.sources.files.formats.base import ArrayFormat, starts_with


class NpyFormat(ArrayFormat):
    """The .npy format, which has samples and no metadata."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file begins with NumPy's magic bytes."""
        return starts_with(path, npy.MAGIC_PREFIX)

    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """Open the file's only array as the samples, whatever they are called in the config."""
        file = resources.enter_context(path.open("rb"))
        name = settings.dataset if isinstance(settings.dataset, str) else "data"
        return Group.of({name: NpyArray(file, lambda: file)})


class NpyArray(FileArray):
    """An array in .npy format that is read when it is indexed.

    Parameters
    ----------
    stream : binary file
        The array's bytes from their start. Only the header is read from it.
    open_file : callable
        Returns the same bytes as a file with a descriptor. It is called at the first read.
    """

    def __init__(self, stream: IO[bytes], open_file: Callable[[], IO[bytes]]) -> None:
        is_version_1 = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
        super().__init__(open_file, stream.tell(), shape, dtype, is_fortran)
