"""The source kind "array": any diagnostic's samples, from a file of any format or a set of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import DeltaError, InputError, describe
from delta.model.channels import MAX_CHANNELS, Channels, Indices
from delta.model.messages import Header
from delta.model.timebase import Span, Timebase
from delta.runtime.path_patterns import matching_paths
from delta.sources.base import Source, reading, stream_dtype
from delta.sources.conventions.hints import Hints
from delta.sources.conventions.samples import Samples
from delta.sources.conventions.variables import Group
from delta.sources.files.formats import find_format, open_file
from delta.sources.files.read_ahead import ReadAhead
from delta.sources.files.record import Record


class ArraySource(Source):
    """A source that reads arrays of samples from files of any format in the table of formats."""

    def _open(self, settings: SourceSettings, shot: int | None) -> Header:
        hints = Hints(
            fs=settings.fs,
            time=None if settings.time is True else settings.time,
            time_unit=settings.time_unit,
            length_unit=settings.length_unit,
            axes=tuple(settings.axes) if settings.axes else None,
        )
        record = Record(self._open_files(settings, shot), settings.dataset, hints)
        self._parts = record.parts
        self._rows = record.channels.select(settings.channels, "source.channels")
        if len(self._rows) > MAX_CHANNELS:
            raise InputError(
                f"it has {len(self._rows)} channels, and {MAX_CHANNELS} are allowed: choose some "
                "in source.channels, or check source.axes"
            )
        channels = record.channels.subset(self._rows)
        if len(record.channels) > MAX_CHANNELS:  # They would make the header too large.
            channels = Channels(channels.streamed)
        samples = Samples(record.parts, self._rows)
        self._reader = ReadAhead(samples, record.n_samples) if samples.grain else samples
        self.is_slow = all(part.samples.is_compressed for part in record.parts)
        spans = [Span(0, record.n_samples, record.clock.start_s)]
        return Header(
            shot=shot,
            source=Path(self.name).name,
            channels=channels,
            timebase=Timebase(record.clock.fs, settings.chunk_size, spans),
            dtype=stream_dtype(samples.dtype),
            remarks=record.remarks,
            units=record.units,
        )

    def read_rows(self, rows: Indices, span: Span) -> NDArray[Any]:
        """Return a span's samples of some of the header's channels, and read no more than those."""
        values = np.empty((len(rows), span.n_samples), self.header.dtype)
        with self._reading():
            Samples(self._parts, self._rows[rows]).read(span.first_sample, values)
        return values

    def _paths(self) -> list[Path]:
        return matching_paths(self.path)

    def _exists(self) -> bool:
        """Return whether the path leads to files, or to folders of a known format."""
        paths = self._paths()
        with self._reading():
            if len(paths) == 1 and paths[0].is_dir() and not find_format(paths[0]):
                raise InputError(
                    "it is a folder, and of no known format: name a file in source.path, or one "
                    f"for each channel by a pattern such as {paths[0].name}/*.npy"
                )
        return bool(paths)

    def _open_files(self, settings: SourceSettings, shot: int | None) -> dict[str, Group]:
        paths = self._paths()
        if len(paths) > MAX_CHANNELS:
            raise InputError(f"it matches {len(paths)} files: narrow the pattern in source.path")
        files = {}
        for path in paths:
            if path == self.path:
                return {str(path): open_file(path, settings, self._resources)}
            with _reading_with_library(path.name):
                files[str(path)] = open_file(path, settings, self._resources)
        return files

    def _read(self, first: int, out: NDArray[Any]) -> None:
        self._reader.read(first, out)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with _reading_with_library(self.name):
            yield


@contextmanager
def _reading_with_library(name: str) -> Iterator[None]:
    """Do as `reading` does, for libraries that answer a damaged file with any exception."""
    with reading(name):
        try:
            yield
        except (DeltaError, OSError, EOFError):
            raise
        except Exception as error:  # noqa: BLE001
            raise OSError(describe(error)) from None
