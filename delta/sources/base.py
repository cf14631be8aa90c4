"""What every source offers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile
from zlib import error as ZlibError

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.messages import Header, checksum
from delta.model.timebase import Span, Timebase
from delta.runtime.files import require_expanded
from delta.sources.position_overrides import corrected


class Source(ABC):
    needs_file = True

    def __init__(self, settings: SourceSettings, shot: int | None) -> None:
        self.path, self.name = Path(settings.path), settings.path or settings.kind
        require_expanded(self.path, "source.path")
        if self.needs_file and not os.path.isfile(self.path):  # noqa: PTH113  (never raises)
            raise InputError(f"{self.path}: no such file: check source.path and the shot number")
        self._resources = ExitStack()
        with ExitStack() as unless_opened, self._reading():
            unless_opened.callback(self.close)
            whole = self._open(settings, shot)
            timebase = whole.timebase.between(settings.time_s, "source.time_s")
            self.header = replace(
                whole,
                channels=corrected(whole.channels, settings.positions),
                timebase=timebase.first_chunks(settings.max_chunks),
                settings=settings.as_streamed(),
                reference=None,
            )
            if settings.reference_window_s:
                window = whole.timebase.between(
                    settings.reference_window_s, "source.reference_window_s"
                )
                self.header = replace(self.header, reference=self._mean_over(window))
            unless_opened.pop_all()

    @abstractmethod
    def _open(self, settings: SourceSettings, shot: int | None) -> Header:
        """Describe the whole time of the chosen channels. Keep files in `self._resources`."""

    @abstractmethod
    def _read(self, first: int, out: NDArray[Any]) -> None:
        """Fill `out` (channel, time) from sample `first` on."""

    def read(self, span: Span) -> NDArray[Any]:
        samples = np.empty((len(self.header.channels), span.n_samples), self.header.dtype)
        with self._reading():
            self._read(span.first_sample, samples)
        return samples

    def identified(self) -> Header:
        """The header to send. It reads the last chunk, so a file cut short is refused here."""
        header, timebase = self.header, self.header.timebase
        ends = [self.read(timebase.chunk(index)) for index in (0, timebase.n_chunks - 1)]
        # Not the file's name or its layout, which a copy or an archive need not share.
        marks = [
            *(header.shot, header.channels.names, header.dtype, header.calibration),
            *(timebase.fs, timebase.chunk_size, [(s.start_s, s.n_samples) for s in timebase.spans]),
            *(checksum(samples.data) for samples in ends),
            header.reference,
        ]
        return replace(header, identity=checksum(msgspec.json.encode(marks)))

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _mean_over(self, window: Timebase) -> list[float | None]:
        with np.errstate(invalid="ignore"):
            sums = sum(self.read(span).sum(axis=1, dtype=float) for span in window.chunks())
        return finite_or_none(np.asarray(sums) / window.n_samples)

    def _reading(self) -> AbstractContextManager[None]:
        return reading(self.name)


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    # h5py reports a damaged file in several ways.
    except (OSError, EOFError, ValueError, KeyError, RuntimeError, BadZipFile, ZlibError) as error:
        raise InputError(
            f"{name}: cannot be read ({error}): check source.kind, and that the file "
            "is whole and readable"
        ) from None


def stream_dtype(*dtypes: np.dtype[Any]) -> str:
    """Samples travel as recorded, little-endian."""
    for dtype in dtypes:
        if dtype.kind not in "iuf":
            raise InputError(f"its samples are of type {dtype}: store integers or real numbers")
    common = np.result_type(*dtypes)
    return "<f8" if common.itemsize > 8 else common.newbyteorder("<").str


def finite_or_none(values: NDArray[Any]) -> list[float | None]:
    """JSON has no NaN."""
    return [float(value) if np.isfinite(value) else None for value in values]


def as_text(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.strip("\0 \t\r\n")
