"""Archives: a received stream as one HDF5 file, which can be read as a source again.

docs/stream.md describes the layout.
"""

import logging
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.checksums import checksum
from delta.model.chunkset import ChunkSet
from delta.model.messages import Calibration, Header
from delta.model.stored_messages import encode_stored
from delta.model.timebase import Span, Timebase
from delta.runtime.files import partial_path, sync
from delta.runtime.hdf5 import H5PY_ERRORS, create_hdf5, read_hdf5
from delta.sources.base import Source
from delta.sources.files.archive_reader import (
    ARCHIVE_VERSION,
    CHECKSUM_DATASETS,
    HEADER_DATASETS,
    VERSION_ATTRIBUTE,
    ArchiveReader,
    Checksums,
    plain_datasets,
)

log = logging.getLogger(__name__)

# From this file format on, HDF5 has checksums of its own for groups, attributes and shapes.
HDF5_FORMAT = ("v108", "v108")


def is_archive(path: Path) -> bool:
    """Return whether a path is an archive that Delta wrote."""
    try:
        with read_hdf5(path) as file:
            return VERSION_ATTRIBUTE in file.attrs or HEADER_DATASETS[0] in file
    except H5PY_ERRORS:  # The reader of the source's kind will say what is wrong with the file.
        return False


def write_archive(
    path: Path, header: Header, chunks: ChunkSet, read: Callable[[int], NDArray[Any]]
) -> None:
    """Write an archive of these chunks, either completely or not at all.

    `read` returns a chunk's (channel, time) samples, given its number. Missing chunks become gaps
    in the time base, and never zeros.
    """
    timebase = _compact_timebase(header.timebase, chunks)
    header = replace(header, timebase=timebase, ranking=None)
    partial = partial_path(path)
    try:
        with create_hdf5(partial, libver=HDF5_FORMAT) as file:
            file.attrs[VERSION_ATTRIBUTE] = ARCHIVE_VERSION
            file[HEADER_DATASETS[0]] = np.bytes_(encode_stored(header))
            file.update(plain_datasets(header, chunks))
            shape = len(header.channels), timebase.n_samples
            data = file.create_dataset(
                "data", shape, header.dtype, chunks=(1, timebase.longest_chunk)
            )
            checksums = []
            for index, span in zip(chunks, timebase.chunks(), strict=True):
                samples = np.ascontiguousarray(read(index), header.dtype)
                data[:, span.first_sample : span.first_sample + span.n_samples] = samples
                checksums.append(checksum(samples.data, index))
            for name in CHECKSUM_DATASETS:
                file[name] = np.bytes_(encode_stored(Checksums(chunks.ranges(), checksums)))
            file[HEADER_DATASETS[1]] = np.bytes_(encode_stored(header))
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)


class ArchiveSource(Source):
    """A source that reads an archive, and may cut it into other chunks than it arrived in."""

    def _open(self, settings: SourceSettings, shot: int | None) -> Header:
        file = self._resources.enter_context(read_hdf5(self.path))
        self._reader = ArchiveReader(file)
        header = self._reader.header
        self.inherited_digest = header.digest
        if shot is not None and header.shot not in (None, shot):
            log.warning("%s says that it is shot %s, not %d", self.path.name, header.shot, shot)
        if settings.fs not in (None, header.timebase.fs):
            raise InputError(f"its sample rate is {header.timebase.fs:g} Hz: remove source.fs")
        self._rows = header.channels.select(settings.channels, "source.channels")
        header = header.with_channels(self._rows)
        return replace(
            header,
            shot=header.shot if shot is None else shot,
            source=self.path.name,
            timebase=replace(header.timebase, chunk_size=settings.chunk_size),
            calibration=self._calibration(header, settings),
        )

    def _read(self, first: int, out: NDArray[Any]) -> None:
        out[...] = self._reader.read(first, out.shape[1])[self._rows]

    def _calibration(self, header: Header, settings: SourceSettings) -> Calibration | None:
        """Return the archived calibration, if the source's kind has one."""
        if not settings.spec.has_calibration:
            return None
        calibration = header.calibration
        if calibration is None:
            raise InputError('it is the archive of a stream without offsets: use kind "array"')
        if settings.offset_window_s not in (None, calibration.offset_window_s):
            raise InputError(
                f"it is an archive with the offsets of {list(calibration.offset_window_s)} s: "
                "remove source.offset_window_s, or read the shot's own file"
            )
        return calibration


def _compact_timebase(timebase: Timebase, chunks: ChunkSet) -> Timebase:
    """Return the time base of these chunks alone, with their samples laid end to end."""
    starts = {span.first_sample for span in timebase.spans}
    groups: list[list[Span]] = []
    for index in chunks:
        chunk = timebase.chunk(index)
        if not groups or chunk.first_sample in starts or index - 1 not in chunks:
            groups.append([])
        groups[-1].append(chunk)
    lengths = [sum(chunk.n_samples for chunk in group) for group in groups]
    layout = zip(accumulate(lengths, initial=0), lengths, groups, strict=False)
    spans = [Span(first, length, group[0].start_s) for first, length, group in layout]
    return Timebase(timebase.fs, timebase.chunk_size, spans)
