"""The summary that every run stores of each chunk, whatever its analyses. It is under 1 MB."""

import dataclasses
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.analysis.families.base import Arrays
from delta.analysis.screening import Screen
from delta.analysis.signal_info import SignalInfo
from delta.config.settings import StftSettings
from delta.model.output import SAMPLE, Axis, Output, row_fields
from delta.model.timebase import Timebase
from delta.spectral.builds import COMPLEX
from delta.spectral.cross import QuantityRequest, cross_pass
from delta.spectral.signal import block_means
from delta.spectral.spectra import Spectra
from delta.spectral.stft import Stft
from delta.spectral.tiling import Tiling, tile_pairs

# The names of the summary's outputs. Both spectra are those of signals scaled to unit variance, so
# that single precision can hold them whatever the signal's size.
SUMMARY = "summary"
LEVEL = f"{SUMMARY}.level"  # Each channel's mean level, and the RMS of its preprocessed signal.
TRACE = f"{SUMMARY}.trace"  # Each channel's level against time, averaged over blocks of samples.
POWER = f"{SUMMARY}.power"  # Each channel's auto-power spectrum.
CROSS = f"{SUMMARY}.cross"  # The cross-spectrum of each pair of vertical neighbours.

MAX_SPECTRA_BYTES = 650_000
MAX_TRACE_BYTES = 200_000
MAX_TRACE_POINTS = 1000


@dataclass(frozen=True, eq=False)
class Summary:
    """The description of a run's summary, and the means to compute it for a chunk.

    Attributes
    ----------
    outputs : list of Output
        The levels, the traces, the auto-powers and, if there are neighbours, their cross-spectra.
    signal_info : SignalInfo
        That of the analyses, but with a lower nfft if their spectra would be too large.
    stft : Stft
        The transform with that nfft.
    neighbours : Tiling or None
        The pairs of vertical neighbours, if there are any.
    block_size : int
        The number of recorded samples that are averaged into one point of the trace.
    """

    outputs: list[Output]
    signal_info: SignalInfo
    stft: Stft
    neighbours: Tiling | None
    block_size: int

    @classmethod
    def of(
        cls, signal_info: SignalInfo, settings: StftSettings, timebase: Timebase, screen: Screen
    ) -> "Summary":
        """Return the summary of this signal, with the finest resolution that its size allows."""
        n_channels = len(signal_info.channels)
        ref, cmp = signal_info.channels.adjacent("vertical")
        max_bins = MAX_SPECTRA_BYTES // (4 * n_channels + 8 * len(ref))
        if settings.nfft // 2 + 1 > max_bins:
            settings = replace(settings, nfft=2 ** (max_bins - 1).bit_length())
        signal_info = dataclasses.replace(signal_info, nfft=settings.nfft)
        stft = signal_info.full_stft(settings)
        max_points = min(MAX_TRACE_BYTES // (4 * n_channels), MAX_TRACE_POINTS)
        block_size = _choose_block_size(timebase.longest_chunk, max_points)

        def channel_output(name: str, unit: str, dtype: str, axis: Axis) -> Output:
            rows = row_fields(stft.channels)
            return Output(
                name=name, kind=name, unit=unit, dtype=dtype, over="channel", axes=[axis], **rows
            )

        statistic = Axis("statistic", "", 2, listed=["level", "rms"])
        frequency = Axis.of("frequency", "Hz", stft.bins, signal_info.bin_hz)
        block_centres = Axis(
            SAMPLE,
            "s",
            count=ceil(timebase.longest_chunk / block_size),
            step=block_size / timebase.fs,
            start=(block_size - 1) / (2 * timebase.fs),
        )
        outputs = [
            channel_output(LEVEL, signal_info.unit, "<f8", statistic),
            channel_output(TRACE, screen.level_unit, "<f4", block_centres),
            channel_output(POWER, "1/Hz", "<f4", frequency),
        ]
        if not len(ref):
            return cls(outputs, signal_info, stft, None, block_size)
        cross = Output(
            name=CROSS,
            kind=CROSS,
            unit="1/Hz",
            dtype="<c8",
            over="pair",
            axes=[frequency],
            swap="conjugate",
            **row_fields(ref, cmp),
        )
        neighbours = tile_pairs(ref, cmp, n_channels)
        return cls([*outputs, cross], signal_info, stft, neighbours, block_size)

    def compute(
        self, recorded: NDArray[Any], screen: Screen, spectra: Spectra, threads: int
    ) -> Arrays:
        """Return one chunk's summary, from its samples as recorded and its spectra by `stft`."""
        arrays = {output.name: np.empty(output.shape, output.dtype) for output in self.outputs}
        n_samples = recorded.shape[1]
        means = block_means(recorded, self.block_size)
        # The last block may be shorter than the others.
        weights = np.minimum(n_samples - np.arange(0, n_samples, self.block_size), self.block_size)
        with np.errstate(invalid="ignore", over="ignore"):
            levels = screen.levels(means)
            arrays[TRACE][:, : len(weights)] = levels
            arrays[TRACE][:, len(weights) :] = np.nan
            arrays[LEVEL][:, 0] = np.sum(levels * weights, axis=1) / n_samples
        arrays[LEVEL][:, 1] = spectra.scale * np.sqrt(self.signal_info.bin_hz)

        scaled = spectra.with_unit_variance()
        scaled.auto_power(self.stft.channels, self.stft.bins, arrays[POWER])
        if self.neighbours:
            cross = np.empty(arrays[CROSS].shape, COMPLEX[self.stft.precision])
            request = QuantityRequest("cross_spectrum", self.stft.bins, cross)
            cross_pass(scaled, self.neighbours, [request], threads)
            arrays[CROSS] = cross.astype(np.complex64, copy=False)
        return arrays


def _choose_block_size(n_samples: int, max_points: int) -> int:
    """Return the samples per trace point: a divisor of the chunk if one is near, for even steps."""
    smallest = ceil(n_samples / max_points)
    divisors = (size for size in range(smallest, 2 * smallest) if n_samples % size == 0)
    return next(divisors, smallest)
