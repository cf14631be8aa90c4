"""The base class of all array file formats, which is the contract that a new one must fulfil."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from delta.errors import InputError, suggest


class Sliceable(Protocol):
    """An array that may stay in its file until it is indexed. A NumPy array is one too.

    The index is ``...``, an integer, a slice, or a pair of rising row numbers and a slice.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, key: Any) -> Any: ...


class Arrays(NamedTuple):
    """The arrays of one record.

    Attributes
    ----------
    samples : Sliceable
        The samples, of shape (channel, time) unless `source.axes` states the reverse. A single
        channel may have the shape (time,).
    metadata : mapping of str to Sliceable
        Any of ``fs`` (the sample rate in Hz), ``time`` (each sample's time in seconds), and each
        channel's ``names``, ``R`` and ``z`` (in metres). The names may be in any letter case, and
        other names are ignored.
    is_compressed : bool
        Whether the samples lie in the record's own file, and are decompressed at every read.
    """

    samples: Sliceable
    metadata: Mapping[str, Sliceable]
    is_compressed: bool = False


class ArrayFormat(ABC):
    """A file format. Subclass it, and add an entry to `delta.registry.sources.ARRAY_FORMATS`.

    A format only finds the arrays. The source checks them, selects channels and times, and cuts
    the chunks. A format's module is imported whenever the format is tried, so import an optional
    library inside `open`.
    """

    @abstractmethod
    def recognises(self, path: Path) -> bool:
        """Return whether this existing file or folder is of this format.

        Judge by the content where possible, because files get renamed.
        """

    @abstractmethod
    def open(self, path: Path, dataset: str, resources: ExitStack) -> Arrays:
        """Open a record that `recognises` has accepted.

        Parameters
        ----------
        path : Path
            The file or folder.
        dataset : str
            The name of the samples' array: `source.dataset`, or else "data". A format with only
            one array ignores it.
        resources : ExitStack
            Enter into this whatever must stay open. It is closed with the source.

        Returns
        -------
        Arrays
            The samples and their metadata.

        Raises
        ------
        InputError
            If the record cannot be used. The source puts the path before the message. It also
            reports an OSError, EOFError, ValueError or KeyError as a file that cannot be read.
        """


def starts_with(path: Path, magic: bytes) -> bool:
    """Return whether a file begins with these bytes."""
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def no_dataset_error(name: str, names: list[str]) -> InputError:
    """Return the error for a file that has no array called `name`, but only those in `names`."""
    remedy = f"set source.dataset; {suggest(name, names)}" if names else "check source.path"
    return InputError(f"it has no array {name!r}: {remedy}")
