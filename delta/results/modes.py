"""The modes of a stored run, from its summary."""

import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from delta.analysis.signal_info import bins_in_band
from delta.analysis.summary import LEVEL, POWER
from delta.config.section import Interval
from delta.physics.peaks import BACKGROUND_LOBES, Peaks, Track, Tracker
from delta.results.snapshot import RunSnapshot
from delta.spectral.signal import Floats

LEAST_PASSED = 0.5  # of the power, by the filters, at a frequency that is searched


class Mode(NamedTuple):
    frequency: float
    start: float
    end: float
    amplitude: float
    prominence: float
    n_channels: int
    channel: int
    clearest: int


class ModeSearch:
    """It can be given more chunks as a run goes on."""

    def __init__(self, stored: RunSnapshot, n_chunks: int) -> None:
        record, power = stored.record, stored.part(POWER)
        self._output, self._segmenting = power, record.summary_segmenting
        self._passed = np.array(record.passed or np.ones(power.axis.count))
        self.bands = list(self._pass_bands())
        self._trackers = [Tracker(max(n_chunks, 1) * power.n_rows) for _ in self.bands]
        self._sum, self._weights = np.zeros(power.shape), np.zeros(power.n_rows)
        self._chunks: list[int] = []

    def add(self, stored: RunSnapshot, chunks: Iterable[int]) -> None:
        """In order."""
        for chunk in stored.each(chunks, self._output):
            self._add(stored, chunk)

    def _add(self, stored: RunSnapshot, chunk: int) -> None:
        timebase, segmenting = stored.record.header.timebase, self._segmenting
        n_effective = segmenting.effective(segmenting.count(timebase.chunk(chunk).n_samples))
        power = stored.auto_power(chunk)
        is_good = np.isfinite(power[:, 0])
        follows = bool(self._chunks) and self._chunks[-1] in timebase.around(chunk, chunk)
        for tracker, band in zip(self._trackers, self.bands, strict=True):
            if not follows:
                tracker.close()
            tracker.add(chunk, self._peaks(power, band, n_effective))
        if is_good.any():
            self._sum[is_good] += power[is_good] * n_effective
            self._weights += is_good * n_effective
            self._chunks.append(chunk)

    def modes(self, stored: RunSnapshot) -> list[Mode]:
        """The strongest first."""
        found = []
        for tracker, band in zip(self._trackers, self.bands, strict=True):
            tracks = [*tracker.tracks, *self._faint(band, tracker.tracks)]
            for track in tracks:
                hz, k = self._output.axis.step, band.start + track.bin
                start, end = stored.span_s([track.first_chunk, track.last_chunk])
                amplitude = np.sqrt(2 * track.mean_power * hz)
                decibels = 10 * np.log10(track.prominence)
                place = track.n_channels, track.strongest, track.clearest
                found.append(Mode(k * hz, start, end, amplitude, decibels, *place))
        return sorted(found, key=lambda mode: -mode.amplitude)

    def _faint(self, band: range, known: list[Track]) -> Iterator[Track]:
        """Steady lines that show only in the mean over all the chunks."""
        if len(self._chunks) < 2:
            return
        # Those that were good for most of the time, so that one count of segments serves.
        least = self._weights.max() / 2
        mean = self._sum / np.where(self._weights >= least, self._weights, np.nan)[:, None]
        tracker, lobe = Tracker(len(mean)), self._segmenting.lobe
        tracker.add(self._chunks[0], self._peaks(mean, band, least))
        for track in tracker.tracks:
            if not any(other.covers(track.last_bin, lobe) for other in known):
                track.last_chunk = self._chunks[-1]
                yield track

    def _peaks(self, power: Floats, band: range, n_effective: float) -> Peaks:
        return Peaks.of(power[:, band] / self._passed[band], n_effective, self._segmenting.lobe)

    def _pass_bands(self) -> Iterator[range]:
        """Not zero frequency, which the detrending empties, nor Nyquist's."""
        is_passed = self._passed >= LEAST_PASSED * self._passed.max()
        is_passed[[0, -1]] = False
        edges = np.flatnonzero(np.diff(is_passed, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in edges.tolist():
            if stop - start > BACKGROUND_LOBES * self._segmenting.lobe:
                yield range(start, stop)


def find_modes(
    stored: RunSnapshot, time_s: Interval | None, band_hz: Interval | None
) -> xr.Dataset:
    chunks, power = stored.chunks_in(time_s), stored.part(POWER)
    bins_in_band(power.axis.span, power.axis.step, band_hz, "band_hz")
    search = ModeSearch(stored, len(chunks))
    if not search.bands:
        warnings.warn(
            "too few frequencies pass the filters to tell a mode from its background: "
            "widen the pass band, or raise stft.nfft",
            stacklevel=3,
        )
    search.add(stored, chunks)
    low, high = band_hz or (0, np.inf)
    found = labelled([m for m in search.modes(stored) if low <= m.frequency <= high], stored)
    return found.assign_attrs(run=stored.run_id, time_s=stored.span_s(chunks))


def labelled(modes: list[Mode], stored: RunSnapshot) -> xr.Dataset:
    channels, level = stored.record.header.channels, stored.part(LEVEL)
    *columns, counts, places, clearest = np.array(modes, float).reshape(-1, len(Mode._fields)).T
    units, rows = ("Hz", "s", "s", level.unit, "dB"), places.astype(int)
    R, z = channels.positions[:, rows]
    return xr.Dataset(
        {
            name: ("mode", values, {"units": unit})
            for name, values, unit in zip(Mode._fields, columns, units, strict=False)
        }
        | {"n_channels": ("mode", counts.astype(int))},
        {
            "channel": ("mode", np.array(channels.names)[rows]),
            "clearest": ("mode", np.array(channels.names)[clearest.astype(int)]),
            "R": ("mode", R, {"units": "m"}),
            "z": ("mode", z, {"units": "m"}),
        },
    )
