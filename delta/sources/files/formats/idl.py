"""IDL's save files, which SciPy reads whole."""

import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path

from delta.config.source_settings import SourceSettings
from delta.sources.conventions.variables import Group
from delta.sources.files.formats.base import ArrayFormat, starts_with
from delta.sources.files.formats.structures import group_of


class IdlFormat(ArrayFormat):
    """The format of IDL's SAVE, compressed or not."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file begins with "SR" and a known kind of record."""
        return starts_with(path, b"SR\0\4", b"SR\0\6")

    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """Read all variables. Their names are in lower case, and their axes reversed."""
        from scipy.io import readsav

        with (
            warnings.catch_warnings(record=True) as caught,
            tempfile.TemporaryDirectory() as folder,
        ):
            warnings.simplefilter("always", UserWarning)
            # SciPy unpacks a compressed file, and would leave the copy behind after a failure.
            values = readsav(str(path), python_dict=True, uncompressed_file_name=f"{folder}/copy")
        root = group_of(values)
        root.remarks = [f"SciPy: {each.message}" for each in caught if each.category is UserWarning]
        return root
