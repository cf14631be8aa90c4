"""The base class of all array file formats, which is the contract that a new one must fulfil."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path

from delta.config.source_settings import SourceSettings
from delta.sources.conventions.variables import Group


class ArrayFormat(ABC):
    """A file format. Subclass it, and add an entry to `delta.registry.sources.ARRAY_FORMATS`.

    A format only lists a file's arrays, with their attributes and the names of their axes. The
    source chooses the samples among them, and works out the units, the times and the channels in
    the same way for every format. A format's module is imported whenever the format is tried, so
    import a library inside `open`.
    """

    @abstractmethod
    def recognises(self, path: Path) -> bool:
        """Return whether this existing file or folder is of this format.

        Judge by the content where possible, because files get renamed.
        """

    @abstractmethod
    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """Open a record that `recognises` has accepted.

        Parameters
        ----------
        path : Path
            The file or folder.
        settings : SourceSettings
            The config's section `source`. Its `options` have only the keys in the format's entry.
        resources : ExitStack
            Enter into this whatever must stay open. It is closed with the source.

        Returns
        -------
        Group
            The file's root group.

        Raises
        ------
        InputError
            If the record cannot be used. The source puts the path before the message. It reports
            any other exception as a file that cannot be read.
        """


def starts_with(path: Path, *magics: bytes) -> bool:
    """Return whether a file begins with one of these byte strings."""
    with path.open("rb") as file:
        return file.read(max(map(len, magics))).startswith(magics)
