"""What every run keeps of each chunk, whatever its analyses: under 1 MB."""

import dataclasses
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.analysis.batches import Arrays
from delta.analysis.outputs import SUMMARY
from delta.analysis.plan import full_stft
from delta.analysis.screening import Screen
from delta.analysis.signal_info import SignalInfo
from delta.config.settings import StftSettings
from delta.model.output import SAMPLE, Axis, Output, packed_rows
from delta.model.timebase import Timebase
from delta.spectral.builds import COMPLEX
from delta.spectral.cross import QuantityRequest, cross_pass
from delta.spectral.signal import block_means
from delta.spectral.spectra import Spectra
from delta.spectral.stft import Stft
from delta.spectral.tiling import Tiling, tile_pairs

# The spectra are those of signals scaled to unit variance, so that single precision holds any.
LEVEL, TRACE, POWER, CROSS = (f"{SUMMARY}.{part}" for part in ("level", "trace", "power", "cross"))

MAX_SPECTRA_BYTES, MAX_TRACE_BYTES, MAX_TRACE_POINTS = 650_000, 200_000, 1000


@dataclass(frozen=True, eq=False)
class Summary:
    outputs: list[Output]
    signal_info: SignalInfo  # with its own nfft
    stft: Stft
    pairs: Tiling | None
    block: int  # recorded samples in a point of the trace

    @classmethod
    def of(
        cls, signal_info: SignalInfo, settings: StftSettings, timebase: Timebase, screen: Screen
    ) -> "Summary":
        n_channels, (ref, cmp) = (
            len(signal_info.channels),
            signal_info.channels.adjacent("vertical"),
        )
        most_bins = MAX_SPECTRA_BYTES // (4 * n_channels + 8 * len(ref))
        if settings.nfft // 2 + 1 > most_bins:
            settings = replace(settings, nfft=2 ** (most_bins - 1).bit_length())
        signal_info = dataclasses.replace(signal_info, nfft=settings.nfft)
        stft, fs, longest = full_stft(signal_info, settings), timebase.fs, timebase.longest_chunk
        block = _block(longest, min(MAX_TRACE_BYTES // (4 * n_channels), MAX_TRACE_POINTS))

        def output(name: str, unit: str, dtype: str, axis: Axis) -> Output:
            rows = packed_rows(ref, cmp) if name == CROSS else packed_rows(stft.channels)
            over: Any = "pair" if name == CROSS else "channel"
            swap: Any = "conjugate" if name == CROSS else "nothing"
            return Output(
                name=name,
                kind=name,
                unit=unit,
                dtype=dtype,
                over=over,
                axes=[axis],
                swap=swap,
                **rows,
            )

        frequency = Axis.of("frequency", "Hz", stft.bins, signal_info.bin_hz)
        points = Axis(SAMPLE, "s", ceil(longest / block), 0, block / fs, (block - 1) / (2 * fs))
        outputs = [
            output(
                LEVEL, signal_info.unit, "<f8", Axis("statistic", "", 2, listed=["level", "rms"])
            ),
            output(TRACE, screen.level_unit, "<f4", points),
            output(POWER, "1/Hz", "<f4", frequency),
        ]
        if not len(ref):
            return cls(outputs, signal_info, stft, None, block)
        outputs.append(output(CROSS, "1/Hz", "<c8", frequency))
        return cls(outputs, signal_info, stft, tile_pairs(ref, cmp, n_channels), block)

    def compute(
        self, recorded: NDArray[Any], screen: Screen, spectra: Spectra, threads: int
    ) -> Arrays:
        arrays = {output.name: np.empty(output.shape, output.dtype) for output in self.outputs}
        means, n_samples = block_means(recorded, self.block), recorded.shape[1]
        weights = np.minimum(n_samples - np.arange(0, n_samples, self.block), self.block)
        with np.errstate(invalid="ignore", over="ignore"):
            levels = screen.levels(means)
            arrays[TRACE][:, : len(weights)], arrays[TRACE][:, len(weights) :] = levels, np.nan
            arrays[LEVEL][:, 0] = np.sum(levels * weights, axis=1) / n_samples
        arrays[LEVEL][:, 1] = spectra.scale * np.sqrt(self.signal_info.bin_hz)
        scaled, bins = spectra.with_unit_variance(), self.stft.bins
        scaled.auto_power(self.stft.channels, bins, arrays[POWER])
        if self.pairs:
            S = arrays[CROSS].astype(COMPLEX[self.stft.precision], copy=False)
            cross_pass(scaled, self.pairs, [QuantityRequest("cross_spectrum", bins, S)], threads)
            arrays[CROSS] = S.astype(np.complex64, copy=False)
        return arrays


def _block(n_samples: int, most_points: int) -> int:
    """One that divides a chunk, if one is near, so that the trace is evenly spaced."""
    least = ceil(n_samples / most_points)
    return next((size for size in range(least, 2 * least) if n_samples % size == 0), least)
