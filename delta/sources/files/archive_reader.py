"""Reads an archive's header and samples, and checks them. docs/stream.md describes the layout."""

import logging
from bisect import bisect_right
from typing import Any

import h5py
import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from delta.errors import InputError, LinkError
from delta.model.checksums import checksum
from delta.model.chunkset import ChunkSet, Ranges
from delta.model.messages import Header, MalformedError
from delta.model.stored_messages import decode_message, decode_stored
from delta.model.timebase import Span
from delta.runtime.hdf5 import H5PY_ERRORS

log = logging.getLogger(__name__)

ARCHIVE_VERSION = 2  # Version 1 has no checksums and no copies.
VERSION_ATTRIBUTE = "delta_archive_version"
HEADER_DATASETS = ("delta_header", "delta_header_copy")
CHECKSUM_DATASETS = ("delta_checksums", "delta_checksums_copy")
CHUNKS_DATASET = "delta_chunks"
MAX_TEXT_BYTES = 2**25
REMEDY = "restore the archive, or send the shot again"


class Checksums(Struct):
    """The stream's chunks that an archive holds, and the checksum of each, in the same order."""

    chunks: Ranges
    checksums: list[str]


def plain_datasets(header: Header, chunks: ChunkSet) -> dict[str, NDArray[Any]]:
    """Return what an archive repeats of its header, for readers other than Delta."""
    names = [name.encode() for name in header.channels.names]
    R, z = header.channels.positions
    return {
        "fs": np.array(header.timebase.fs),
        # Text of variable length is kept where HDF5 does not check it, and can hang on damage.
        "names": np.array(names, h5py.string_dtype(length=max(1, *map(len, names)))),
        "R": R,
        "z": z,
        "spans": np.array(
            [(span.first_sample, span.n_samples, span.start_s) for span in header.timebase.spans],
            [("first_sample", "<i8"), ("n_samples", "<i8"), ("start_s", "<f8")],
        ),
        CHUNKS_DATASET: np.array(chunks.ranges()),
    }


class ArchiveReader:
    """An open archive. It raises InputError for whatever is not as it was written.

    Attributes
    ----------
    header
        The stream's header, with the time base of the archive's chunks laid end to end.
    chunks
        The numbers that those chunks had in the stream.
    """

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        version = file.attrs[VERSION_ATTRIBUTE]
        if version not in (1, ARCHIVE_VERSION):
            raise InputError(
                f"it is an archive of format version {version}, and this Delta reads versions up "
                f"to {ARCHIVE_VERSION}: install a newer release"
            )
        self.header: Header
        self._checksums: list[str] | None = None
        if version == 1:
            self.header = self._read_first_intact(HEADER_DATASETS[:1], _decode_header)
            ranges = msgspec.convert(file[CHUNKS_DATASET][...].tolist(), Ranges)
        else:
            self.header = self._read_first_intact(HEADER_DATASETS, _decode_checked_header)
            listed = self._read_first_intact(CHECKSUM_DATASETS, _decode_checksums)
            ranges, self._checksums = listed.chunks, listed.checksums
        self.chunks = ChunkSet.from_ranges(ranges)
        self._indices = list(self.chunks)
        self._spans = list(self.header.timebase.chunks())
        self._data = file["data"]
        shape = len(self.header.channels), self.header.timebase.n_samples
        if (self._data.shape, self._data.dtype) != (shape, self.header.dtype):
            raise InputError(f"its dataset data does not fit its header: {REMEDY}")
        self._latest: tuple[int, NDArray[Any]] | None = None
        self._check_plain_datasets()

    def read(self, first: int, n_samples: int) -> NDArray[Any]:
        """Return every channel's samples from the archive's sample number `first` on."""
        if self._checksums is None:
            return np.asarray(self._data[:, first : first + n_samples])
        pieces = []
        position = bisect_right(self._spans, first, key=lambda span: span.first_sample) - 1
        while n_samples:
            offset = first - self._spans[position].first_sample
            pieces.append(piece := self._read_at(position)[:, offset : offset + n_samples])
            first, n_samples = first + piece.shape[1], n_samples - piece.shape[1]
            position += 1
        return pieces[0] if len(pieces) == 1 else np.hstack(pieces)

    def read_chunk(self, index: int) -> NDArray[Any]:
        """Return the samples of the stream's chunk `index`, which must be among `chunks`."""
        return self._read_at(bisect_right(self._indices, index) - 1)

    def _read_at(self, position: int) -> NDArray[Any]:
        """Read and check a chunk. The latest is kept, because a source may cut other chunks."""
        if self._latest and self._latest[0] == position:
            return self._latest[1]
        index = self._indices[position]
        span: Span = self._spans[position]
        try:
            samples = self._data[:, span.first_sample : span.first_sample + span.n_samples]
        except H5PY_ERRORS as error:
            raise InputError(f"its chunk {index} is damaged ({error}): {REMEDY}") from None
        if self._checksums and checksum(samples.data, index) != self._checksums[position]:
            raise InputError(f"its chunk {index} is damaged, as its checksum shows: {REMEDY}")
        self._latest = position, samples
        return np.asarray(samples)

    def _read_first_intact(self, names: tuple[str, ...], decode: Any) -> Any:
        """Return the decoded text of the first of these datasets that is not damaged."""
        faults = []
        for name in names:
            try:
                dataset = self._file[name]
                if dataset.shape != () or dataset.nbytes > MAX_TEXT_BYTES:
                    raise MalformedError("it is not a text")
                content = decode(bytes(dataset[()]))
            except (*H5PY_ERRORS, MalformedError) as error:
                faults.append(f"its dataset {name} is damaged ({error})")
                continue
            except LinkError as error:
                raise InputError(str(error)) from None
            for fault in faults:
                log.warning("%s: %s, so its copy is used", self._file.filename, fault)
            return content
        raise InputError(f"{faults[0]}: {REMEDY}")

    def _check_plain_datasets(self) -> None:
        """Warn of each dataset for other readers that differs from the header.

        Version 1 has no checksum to tell which of the two is right, so there it is an error.
        """
        for name, expected in plain_datasets(self.header, self.chunks).items():
            is_unchecked = self._checksums is None
            if (is_unchecked and name == "names") or self._holds(name, expected):
                continue
            if is_unchecked:
                raise InputError(f"its header or its dataset {name} is damaged: {REMEDY}")
            log.warning(
                "%s: its dataset %s is damaged. Delta does not read that, but other programs may",
                self._file.filename,
                name,
            )

    def _holds(self, name: str, expected: NDArray[Any]) -> bool:
        try:
            dataset = self._file[name]
            if (dataset.shape, dataset.dtype) != (expected.shape, expected.dtype):
                return False
            return np.array_equal(dataset[...], expected, equal_nan=expected.dtype.kind == "f")
        except H5PY_ERRORS:
            return False


def _decode_header(data: bytes) -> Header:
    header = decode_message(data)
    if not isinstance(header, Header):
        raise MalformedError("it holds another kind of message")
    return header


def _decode_checked_header(data: bytes) -> Header:
    return decode_stored(data, Header, is_required=True)


def _decode_checksums(data: bytes) -> Checksums:
    return decode_stored(data, Checksums, is_required=True)
