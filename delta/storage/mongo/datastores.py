"""The two places for the arrays of a run in MongoDB: GridFS, and a folder. Each is a .npy file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from delta.model.checksums import ChecksumError
from delta.runtime import files
from delta.runtime.files import MAX_OPEN_WRITES
from delta.runtime.machine import PAGE_BYTES
from delta.runtime.threads import call_together
from delta.storage.base import PartKey, reading, writing
from delta.storage.mongo import gridfs_files
from delta.storage.mongo.connection import Connection
from delta.storage.mongo.gridfs_files import GridFile, Upload
from delta.storage.rows import Rows, as_bytes, byte_ranges, read_rows
from delta.storage.sectors import Sectors

# The .npy header is padded to a page, so that the values suit direct I/O.
HEADER_BYTES = PAGE_BYTES
# A writer prepares one request while the server works on the other.
MAX_REQUESTS = 2


class Part(NamedTuple):
    """One stored array.

    Attributes
    ----------
    key
        The array's address.
    seed
        The seed of its checksums, or None in format 1, which has none.
    piece_bytes
        The size of its pieces, if it is in GridFS.
    """

    key: PartKey
    seed: int | None
    piece_bytes: int

    @property
    def name(self) -> str:
        """The id of the array's documents, and the path of its file without the suffix."""
        return part_name(self.key)

    @property
    def rows(self) -> range:
        """All rows of the array."""
        return range(len(self.key.output.rows(self.key.part)))

    def check_header(self, header: bytes) -> None:
        """Raise ChecksumError unless this is the array's .npy header, which only NumPy reads."""
        output = self.key.output
        shapes = [(len(self.rows), *output.row_shape), output.row_shape]  # See `Store.put`.
        if all(header != _npy_header(np.dtype(output.dtype), shape) for shape in shapes):
            raise ChecksumError("its .npy header has changed")


Arrays = list[tuple[Part, NDArray[Any]]]


class DamagedPartError(Exception):
    """An array is not as it was written. The store turns this into a DamageError."""

    def __init__(self, key: PartKey, fault: str) -> None:
        super().__init__(key, fault)


class Datastore(ABC):
    """The place that holds one run's arrays. Reading a damaged one raises DamagedPartError."""

    @abstractmethod
    def write(self, arrays: Arrays, before_replacing: Callable[[], None]) -> None:
        """Store arrays durably. If one exists, first call `before_replacing`, which may raise."""

    @abstractmethod
    def read(self, parts: list[Part], rows: Rows, columns: range | None) -> list[NDArray[Any]]:
        """Read the same rows and columns of one or more arrays of one output."""

    @abstractmethod
    def check(self, part: Part) -> None:
        """Read every byte that is stored of an array."""

    @abstractmethod
    def incomplete(self, parts: list[Part]) -> set[str]:
        """Return the names of those arrays that plainly are not whole, without reading any."""


@dataclass(frozen=True)
class GridFsDatastore(Datastore):
    """The datastore "gridfs"."""

    server: Connection

    def write(self, arrays: Arrays, before_replacing: Callable[[], None]) -> None:
        """Upload the arrays' pieces in a few requests at a time, and then describe the files."""
        uploads = [
            Upload(_grid_file(part), _npy_header(values.dtype, values.shape), as_bytes(values))
            for part, values in arrays
        ]

        def write_batch(batch: list[tuple[Upload, int]]) -> None:
            self.server.execute(lambda db: gridfs_files.write_pieces(db, batch, before_replacing))

        call_together(write_batch, gridfs_files.batch_pieces(uploads), MAX_REQUESTS)
        written = [upload.file for upload in uploads]
        self.server.execute(lambda db: gridfs_files.describe_files(db, written))

    def read(self, parts: list[Part], rows: Rows, columns: range | None) -> list[NDArray[Any]]:
        """Fetch the pieces that hold the rows, with one query."""
        output = parts[0].key.output
        fetched = self._fetch(parts, byte_ranges(HEADER_BYTES, output, rows, columns))
        arrays = []
        for part, file in zip(parts, fetched, strict=True):
            with _blaming(part):
                arrays.append(read_rows(file, HEADER_BYTES, output, rows, columns))
        return arrays

    def check(self, part: Part) -> None:
        """Check all pieces, and the file's description, which other readers of GridFS need."""
        nbytes = _grid_file(part).nbytes
        (file,) = self._fetch([part], [(0, nbytes)])
        with _blaming(part):
            part.check_header(file.read_at(0, nbytes)[:HEADER_BYTES])
            if self.incomplete([part]):
                raise ChecksumError("its document in arrays.files is missing or has changed")

    def incomplete(self, parts: list[Part]) -> set[str]:
        """Return the names of the arrays that lack a piece or their description."""
        wanted = list(map(_grid_file, parts))
        return self.server.execute(lambda db: gridfs_files.incomplete_files(db, wanted))

    def _fetch(
        self, parts: list[Part], ranges: list[tuple[int, int]]
    ) -> list[gridfs_files.SparseFile]:
        wanted = list(map(_grid_file, parts))
        return self.server.execute(lambda db: gridfs_files.fetch_ranges(db, wanted, ranges))


@dataclass(frozen=True)
class FolderDatastore(Datastore):
    """The datastore "files".

    A file ends with the table of its checksums, which NumPy ignores. So one rename replaces both.

    Attributes
    ----------
    root
        The folder that has a subfolder for each run.
    other_roots
        By name, the roots at which format 1 wrote some arrays. It let a resumed run change roots.
    """

    root: Path
    other_roots: dict[str, Path]

    def path(self, name: str) -> Path:
        """Return the file of the array with this name."""
        paths = [root / f"{name}.npy" for root in (self.root, self.other_roots.get(name)) if root]
        return next(filter(os.path.exists, paths), paths[0]) if len(paths) > 1 else paths[0]

    def write(self, arrays: Arrays, before_replacing: Callable[[], None]) -> None:
        """Write each array's file under the root."""
        call_together(lambda each: self._write(*each, before_replacing), arrays, MAX_OPEN_WRITES)

    def _write(
        self, part: Part, values: NDArray[Any], before_replacing: Callable[[], None]
    ) -> None:
        path = self.root / f"{part.name}.npy"
        data = as_bytes(values)
        sectors = _sectors(part)
        table = sectors.table(data) if sectors else b""
        with writing(path):
            if path.exists():
                before_replacing()
            files.write_durably(path, _npy_header(values.dtype, values.shape), data, table)

    def read(self, parts: list[Part], rows: Rows, columns: range | None) -> list[NDArray[Any]]:
        """Read the sectors that hold the rows from each file."""
        arrays = []
        for part in parts:
            with self._open(part) as file:
                arrays.append(_read_file(file, part, rows, columns))
        return arrays

    def check(self, part: Part) -> None:
        """Check the file's header, its values and its table."""
        with self._open(part) as file:
            part.check_header(file.read(HEADER_BYTES))
            values = _read_file(file, part, part.rows, None)
            if (sectors := _sectors(part)) and sectors.table(as_bytes(values)) != _table(
                file, part
            ):
                raise ChecksumError("its checksum does not match")

    def incomplete(self, parts: list[Part]) -> set[str]:
        """Return the names of the arrays whose files are absent or of a wrong size."""
        return {part.name for part in parts if self._size(part) != _file_bytes(part)}

    def _size(self, part: Part) -> int | None:
        with reading(self.path(part.name)) as path:
            try:
                return path.stat().st_size
            except (FileNotFoundError, NotADirectoryError):
                return None

    @contextmanager
    def _open(self, part: Part) -> Iterator[BufferedReader]:
        with reading(self.path(part.name)) as path, _blaming(part):
            size = self._size(part)
            if size is None:
                raise ChecksumError("it is missing")
            if size != _file_bytes(part):
                raise ChecksumError(f"it has {size} bytes, not {_file_bytes(part)}")
            with path.open("rb") as file:
                yield file


def part_name(key: PartKey) -> str:
    """Return the id of an array in the collection `results`."""
    return f"{key.run_id}/{key.output.name}/{key.chunk:06d}.{key.part}"


@contextmanager
def _blaming(part: Part) -> Iterator[None]:
    try:
        yield
    except ChecksumError as error:
        raise DamagedPartError(part.key, str(error)) from None


def _grid_file(part: Part) -> GridFile:
    return GridFile(part.name, HEADER_BYTES + part.key.nbytes, part.piece_bytes, part.seed)


def _sectors(part: Part) -> Sectors | None:
    return None if part.seed is None else Sectors(part.key.nbytes, part.seed)


def _file_bytes(part: Part) -> int:
    sectors = _sectors(part)
    return HEADER_BYTES + part.key.nbytes + (sectors.table_bytes if sectors else 0)


def _table(file: BufferedReader, part: Part) -> bytes:
    start = HEADER_BYTES + part.key.nbytes
    return os.pread(file.fileno(), _file_bytes(part) - start, start)


def _read_file(file: BufferedReader, part: Part, rows: Rows, columns: range | None) -> NDArray[Any]:
    output = part.key.output
    return read_rows(file, HEADER_BYTES, output, rows, columns, _sectors(part), _table(file, part))


def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    text = repr(fields).ljust(HEADER_BYTES - npy.MAGIC_LEN - 3).encode() + b"\n"
    return npy.magic(1, 0) + len(text).to_bytes(2, "little") + text
