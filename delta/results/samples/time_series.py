"""A window's signal and spectrogram, from a run's stored samples: whole, or a block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from delta.analysis.signal_info import SignalInfo
from delta.errors import InputError
from delta.model.channels import Indices, Selection
from delta.model.output import Coordinate, channel_coordinates
from delta.registry.analyses import DENSITY
from delta.results.arguments import (
    Range,
    Steps,
    StftChanges,
    Windows,
    validate_channel,
    validate_preprocess,
    validate_ranges,
    validate_selection,
    validate_stft,
    validate_windows,
)
from delta.results.parallel import require_memory
from delta.results.samples.window_reader import Block, WindowReader
from delta.results.samples.windows import find_windows, stft_attributes, window_attributes
from delta.results.snapshot import RunSnapshot
from delta.results.user_warnings import warn_user
from delta.spectral.signal import Floats, Signal

if TYPE_CHECKING:
    import xarray as xr

Result = TypeVar("Result")


class SeriesBlock(NamedTuple):
    """Consecutive, evenly spaced values of a time series, in double precision."""

    window: int  # This is the position of the block's window in `time_s`.
    first: int  # This is the position of the block's first time in the whole series.
    time: Floats  # It is in s.
    values: Floats  # A signal has (channel, time), and a spectrogram (time, frequency).


class TimeSeries(ABC):
    """A quantity along time that is computed from the stored samples of some windows.

    Making one checks the question and reads no samples. `load` gives all of it, and `map` gives it
    in blocks of some tens of MB at most, for a caller that reduces them or writes them out.

    Attributes
    ----------
    name : str
        The name of the quantity.
    dims : tuple of str
        The two dimensions of the values, of which one is "time".
    windows : list of Window
        The stored samples in each window.
    n_times : int
        The length of the whole series.
    step_s : float
        The time from one value to the next where there is no gap, in s.
    attributes : dict
        The unit, and what the values are computed from.
    coordinates : dict
        The coordinates of the dimension that is not time.
    """

    name: str
    dims: tuple[str, str]
    coordinates: dict[str, Coordinate]
    # This says what a user can do about a result that does not fit in memory.
    _remedy: str

    def __init__(
        self, snapshot: RunSnapshot, rows: Indices, time_s: Windows, preprocess: Steps
    ) -> None:
        windows_s = validate_windows(time_s)
        steps = validate_preprocess(preprocess, snapshot.settings.preprocess)
        self.windows = find_windows(snapshot, windows_s)
        self._reader = WindowReader(snapshot, np.sort(rows), steps)
        self.attributes: dict[str, Any] = (
            window_attributes(snapshot, self.windows) | self._reader.attributes
        )

    def map(self, function: Callable[[SeriesBlock], Result]) -> Iterator[Result]:
        """Yield the function's result for each block, in order. It runs on several threads."""
        firsts = {}
        n_before = 0
        for number, (_, blocks) in enumerate(self._blocks):
            for block in blocks:
                firsts[number, block.span] = n_before
                n_before += block.n_segments

        def compute(number: int, block: Block, signal: Signal) -> Result:
            time = self._reader.times(block, self._hop, self._delay)
            first = firsts[number, block.span]
            return function(SeriesBlock(number, first, time, self._values(signal)))

        return self._reader.map_blocks(compute, self._blocks, self.name)

    def labels(self, first: int, stop: int) -> dict[str, NDArray[Any]]:
        """Return the `time` and the `window` number of a range of values, without reading them."""
        labels: dict[str, NDArray[Any]] = {
            "time": np.empty(stop - first),
            "window": np.empty(stop - first, np.int32),
        }
        end = 0
        for number, (_, blocks) in enumerate(self._blocks):
            for block in blocks:
                start = end
                end += block.n_segments
                if start < stop and first < end:
                    time = self._reader.times(block, self._hop, self._delay)
                    part = slice(max(start - first, 0), end - first)
                    labels["time"][part] = time[max(first - start, 0) : stop - start]
                    labels["window"][part] = number
        return labels

    def load(self) -> "xr.DataArray":
        """Return the whole series, or raise InputError if it cannot fit in memory."""
        import xarray as xr

        (other_dimension,) = set(self.dims) - {"time"}
        width = len(self.coordinates[other_dimension][1])
        require_memory(8 * self.n_times * (width + 1), f"the {self.name}", self._remedy)
        values = np.empty([self.n_times if name == "time" else width for name in self.dims])
        time = np.empty(self.n_times)
        axis = self.dims.index("time")

        def fill(block: SeriesBlock) -> None:
            times = slice(block.first, block.first + len(block.time))
            time[times] = block.time
            values.swapaxes(0, axis)[times] = block.values.swapaxes(0, axis)

        for _ in self.map(fill):
            pass
        coordinates = self.coordinates | {"time": ("time", time, {"units": "s"})}
        if len(self.windows) > 1:
            counts = [sum(block.n_segments for block in blocks) for _, blocks in self._blocks]
            numbers = np.arange(len(counts), dtype=np.int32)
            coordinates["window"] = ("time", np.repeat(numbers, counts), {})
        # A Dataset takes the coordinates as they are, where a DataArray would copy them.
        variables = {self.name: (self.dims, values, self.attributes)}
        return xr.Dataset(variables, coordinates)[self.name]

    def _cut_into_blocks(self, nfft: int, hop: int, delay: float) -> None:
        """Plan a value for each segment, whose time is `delay` samples into the segment."""
        self._blocks = [(each, self._reader.blocks(each, nfft, hop)) for each in self.windows]
        self._hop = hop
        self._delay = delay
        self.n_times = sum(block.n_segments for _, blocks in self._blocks for block in blocks)
        self.step_s = hop / self._reader.fs

    @abstractmethod
    def _values(self, signal: Signal) -> Floats:
        """Return the values of one block."""


class SignalSeries(TimeSeries):
    """The normalised and preprocessed samples, as (channel, time). See `Run.signal`."""

    name = "signal"
    dims = ("channel", "time")
    _remedy = "choose fewer channels or a shorter time_s, or add a decimate step to preprocess"

    def __init__(
        self,
        snapshot: RunSnapshot,
        time_s: Windows = None,
        channels: Selection | None = None,
        preprocess: Steps = None,
    ) -> None:
        selection = validate_selection(None, None, channels=channels)
        rows = snapshot.channels.select(selection.channels, "channels")
        super().__init__(snapshot, rows, time_s, preprocess)
        self._cut_into_blocks(1, 1, 0)
        if empty := [window.time_s for window, blocks in self._blocks if not blocks]:
            raise InputError(
                f"time_s {list(empty[0] or ())} holds none of the samples that the decimation "
                f"keeps, which are {self.step_s:g} s apart: lengthen the window"
            )
        self._order = np.searchsorted(self._reader.channels, rows).astype(np.int32)
        self.attributes = {"units": self._reader.unit} | self.attributes
        self.coordinates = channel_coordinates(snapshot.channels, rows)

    def _values(self, signal: Signal) -> Floats:
        return signal.channels(self._order).values()


class SpectrogramSeries(TimeSeries):
    """The power density of each segment of a channel, as (time, frequency). See `Run.spectrogram`.

    Attributes
    ----------
    frequency : ndarray
        The frequency of each column, in Hz.
    """

    name = "spectrogram"
    dims = ("time", "frequency")
    _remedy = "choose a shorter time_s, a band_hz or a lower overlap"

    def __init__(
        self,
        snapshot: RunSnapshot,
        channel: str | int,
        time_s: Windows = None,
        stft: StftChanges = None,
        band_hz: Range = None,
        preprocess: Steps = None,
    ) -> None:
        row = snapshot.channels.index(validate_channel("channel", channel))
        _, band_hz = validate_ranges(None, band_hz)
        settings = validate_stft(stft, snapshot.settings.stft)
        super().__init__(snapshot, np.array([row], np.int32), time_s, preprocess)
        reader = self._reader
        for window in self.windows:
            window.require_two_segments(
                settings, snapshot.timebase.fs, reader.preprocessing.decimation
            )
        self._cut_into_blocks(settings.nfft, settings.hop, settings.nfft / 2)
        only_channel = snapshot.channels.subset(reader.channels)
        # In single precision, a large change of the level would drown a block's quiet segments.
        info = SignalInfo(only_channel, reader.fs, 0, settings.nfft, "double", reader.unit)
        bins = info.bins(band_hz, "band_hz")
        self._stft = replace(info.full_stft(settings), bins=bins)
        self.frequency = np.array(bins) * info.bin_hz
        self.coordinates = {"frequency": ("frequency", self.frequency, {"units": "Hz"})}
        self._channel = only_channel.streamed[0]
        self.attributes = {
            "units": DENSITY.replace("{}", reader.unit),
            **self.attributes,
            "band_hz": (float(self.frequency[0]), float(self.frequency[-1])),
            **stft_attributes(settings),
        }

    def load(self) -> "xr.DataArray":
        """Return the whole spectrogram, with a warning if its channel is masked throughout."""
        channel = self._channel
        if all(block.is_masked[0] for _, blocks in self._blocks for block in blocks):
            warn_user(
                f"channel {channel.name} is masked as bad throughout, so its spectrogram is NaN: "
                "see run.channels for the reason, and choose another channel or time"
            )
        positions = {"R": channel.R, "z": channel.z}
        known = {name: ((), at, {"units": "m"}) for name, at in positions.items() if at is not None}
        return super().load().assign_coords({"channel": channel.name, **known})

    def _values(self, signal: Signal) -> Floats:
        spectra = self._stft(signal.inner, origin=signal.origin, gain=signal.gain)
        return np.asarray(spectra.segment_power()[0])
