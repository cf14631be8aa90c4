"""The base class of all sources, and the helpers that they share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile
from zlib import error as ZlibError

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.checksums import checksum
from delta.model.messages import STREAM_VERSION, Header
from delta.model.timebase import Span, Timebase
from delta.runtime.files import require_expanded
from delta.runtime.stop import Stop
from delta.sources.open_files import OpenFiles, SourceFiles
from delta.sources.position_overrides import override_positions, with_toroidal_angles


class Growth(NamedTuple):
    """How far a source has got that is still being written.

    Attributes
    ----------
    n_samples
        The number of the chosen samples that it has so far.
    has_ended
        Whether it will get no more.
    fault
        Why it has ended before the shot did, or None.
    version
        If the whole shot has ended, what `ShotServer.version` gives for it.
    """

    n_samples: int
    has_ended: bool = False
    fault: str | None = None
    version: str | None = None


class Source(ABC):
    """An open source of samples, which gives a stream's header and reads any chunk.

    A subclass implements `_open` and `_read`, and is named in
    `delta.registry.sources.SOURCE_KINDS`. This class applies the settings that all kinds share: the
    time range, the number of chunks, the positions and the reference window. It also puts the
    source's name before the message of each error. Use a source as a context manager, or call
    `close`.

    Parameters
    ----------
    settings : SourceSettings
        The config's section `source`.
    shot : int or None
        The config's shot number, if it has one.
    stop : Stop, optional
        This ends any wait, such as that for a server. A subclass has it as `_stop`.

    Attributes
    ----------
    header : Header
        The chosen channels and times. It has no identity; `header_with_identity` adds that.
    path : Path
        The value of `source.path`.
    name : str
        What messages call the source: its path or its server, or else its kind.
    files : SourceFiles
        The files that hold the samples, as far as they are known. `_open` may replace it.
    is_slow : bool
        Whether the samples are slow to read, since they lie compressed in `files` or on a server.
        `_open` may set it.
    inherited_digest : str
        The `digest` of the stream that the source is a record of. `_open` may set it.
    """

    is_slow = False
    inherited_digest = ""

    def __init__(
        self, settings: SourceSettings, shot: int | None, stop: Stop | None = None
    ) -> None:
        self.path = Path(settings.path)
        self.name = settings.path or settings.server or settings.kind
        require_expanded(self.path, "source.path")
        if settings.spec.needs_path and not self._exists():
            raise InputError(f"{self.path}: no such file: check source.path and the shot number")
        # A reader may add to this stack at a later read, so it must stay the same object.
        self._resources = ExitStack()
        with ExitStack() as on_failure, self._reading():
            on_failure.callback(self.close)
            self._stop = stop or self._resources.enter_context(closing(Stop()))
            self.files: SourceFiles = OpenFiles(self._paths(), self._resources)
            whole = self._open(settings, shot)
            timebase = whole.timebase.between(settings.time_s, "source.time_s")
            placed = override_positions(whole.channels, settings.positions)
            self.header = replace(
                whole,
                version=STREAM_VERSION,
                channels=with_toroidal_angles(placed, settings.phi),
                timebase=timebase.first_chunks(settings.max_chunks),
                settings=settings.as_streamed(),
                reference=None,
            )
            if settings.reference_window_s:
                window = whole.timebase.between(
                    settings.reference_window_s, "source.reference_window_s"
                )
                self.header = replace(self.header, reference=mean_over(window, self.read))
            on_failure.pop_all()

    @abstractmethod
    def _open(self, settings: SourceSettings, shot: int | None) -> Header:
        """Open the source, and return a header for the chosen channels over the whole record.

        Enter whatever must be closed into the ExitStack `self._resources`.
        """

    @abstractmethod
    def _read(self, first: int, out: NDArray[Any]) -> None:
        """Fill `out`, of shape (channel, time), from the record's sample number `first` on."""

    def read(self, span: Span) -> NDArray[Any]:
        """Return a span's samples as a new (channel, time) array of the header's type."""
        samples = np.empty((len(self.header.channels), span.n_samples), self.header.dtype)
        with self._reading():
            self._read(span.first_sample, samples)
        return samples

    def read_rows(self, rows: Indices, span: Span) -> NDArray[Any]:
        """Return the same for some of the header's channels. Override it to read only those."""
        return self.read(span)[rows]

    def expect(self, timebase: Timebase) -> None:  # noqa: B027  (an optional hook)
        """Note that these samples are about to be read in order, if fetching ahead helps."""

    def poll(self) -> Growth:
        """Under `source.follow`, return how far the source has got."""
        return Growth(self.header.timebase.n_samples, has_ended=True)

    @property
    def stream_header(self) -> Header:
        """The header, which under `source.follow` is that of a live stream with no samples yet."""
        if not self.header.is_followed:
            return self.header
        timebase = self.header.timebase
        live = Timebase.live(timebase.fs, timebase.chunk_size, timebase.spans[0].start_s)
        return replace(self.header, timebase=live)

    def header_with_identity(self) -> Header:
        """Return the header with its `identity`. `CheckedSource` adds the chunks' checksums.

        This reads the first and the last chunk, so a file that is cut short is refused here.
        """
        header = self.header
        timebase = header.timebase
        ends = [timebase.chunk(0), timebase.chunk(timebase.n_chunks - 1)]
        checksums = [checksum(self.read(span).data) for span in ends]
        # The file's name and layout are left out, because a copy or an archive may have others.
        facts: list[Any] = [header.shot, header.channels.names, header.dtype, header.calibration]
        spans = [(span.start_s, span.n_samples) for span in timebase.spans]
        facts += [timebase.fs, timebase.chunk_size, spans, *checksums, header.reference]
        return replace(header, identity=checksum(msgspec.json.encode(facts)))

    def close(self) -> None:
        """Close the source's files."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _paths(self) -> list[Path]:
        """Return the paths of all files that `_open` may read."""
        return [self.path]

    def _exists(self) -> bool:
        return os.path.isfile(self.path)  # noqa: PTH113  (never raises)

    def _reading(self) -> AbstractContextManager[None]:
        return reading(self.name)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a failure to read a file in the block into an InputError that begins with `name`."""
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
    """Return the little-endian type in which samples of these types travel.

    It is the recorded type where possible. Anything but integers and real numbers is refused.
    """
    for dtype in dtypes:
        if dtype.kind not in "iuf":
            raise InputError(f"its samples are of type {dtype}: store integers or real numbers")
    common = np.result_type(*dtypes)
    return "<f8" if common.itemsize > 8 else common.newbyteorder("<").str


def mean_over(window: Timebase, read: Callable[[Span], NDArray[Any]]) -> list[float | None]:
    """Return each channel's mean over a time window, or None where it is not finite.

    `read` returns the (channel, time) samples of a span.
    """
    with np.errstate(invalid="ignore"):
        sums = sum(read(span).sum(axis=1, dtype=float) for span in window.chunks())
    return finite_or_none(np.asarray(sums) / window.n_samples)


def finite_or_none(values: NDArray[Any]) -> list[float | None]:
    """Return the values as a list with None for each that is not finite, as JSON has no NaN."""
    return [float(value) if np.isfinite(value) else None for value in values]
