"""NumPy's .npz files, which are zip archives of named .npy arrays."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO
from zipfile import ZipFile

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.sources.conventions.variables import Group
from delta.sources.files.formats.base import ArrayFormat, starts_with
from delta.sources.files.formats.npy import NpyArray


class NpzFormat(ArrayFormat):
    """The .npz format, compressed or not."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file begins as a zip archive does."""
        return starts_with(path, b"PK")

    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """List the archive's arrays."""
        archive = resources.enter_context(ZipFile(path))
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name.removesuffix(".npy"): _member(archive, name, resources) for name in members}
        if members:
            return Group.of(arrays)
        raise InputError(
            "it is a zip archive without NumPy's arrays: unpack it, or save a spreadsheet as CSV"
        )


def _member(archive: ZipFile, name: str, resources: ExitStack) -> NpyArray:
    """Return a member as an array, which is unpacked to a temporary file when it is first read."""

    def unpack() -> IO[bytes]:
        # A chunk is a piece of every row, which a compressed stream cannot seek to.
        copy = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with archive.open(name) as member:
            shutil.copyfileobj(member, copy, 2**20)
        copy.flush()
        return copy

    with archive.open(name) as stream:
        return NpyArray(stream, unpack)
