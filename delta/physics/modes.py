"""Find modes: narrow lines in the auto-power spectra, followed from chunk to chunk."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from delta.model.channels import Channels
from delta.model.segments import Segmenting
from delta.model.timebase import Timebase
from delta.physics.peaks import BACKGROUND_LOBES, Peaks, Track, Tracker
from delta.spectral.signal import Floats

# A frequency is searched if the filters pass at least this share of their peak power there.
MIN_POWER_GAIN = 0.5


class ModeSearch:
    """A search for modes that takes one chunk at a time, and can list its finds at any moment.

    Parameters
    ----------
    channels
        The diagnostic's channels.
    segmenting, bin_hz
        How the samples were cut into segments, and the width of a frequency bin.
    power_gain
        The share of the power that the filters pass, for each bin from zero to Nyquist.
    n_chunks
        How many chunks will be searched. A longer search needs a higher threshold against noise.

    Attributes
    ----------
    bands
        The ranges of bins that are searched. It is empty if the filters pass too few bins.
    """

    def __init__(
        self,
        channels: Channels,
        segmenting: Segmenting,
        bin_hz: float,
        power_gain: Floats,
        n_chunks: int,
    ) -> None:
        self._channels = channels
        self._segmenting = segmenting
        self._bin_hz = bin_hz
        self._power_gain = power_gain
        self.bands = _pass_bands(power_gain, segmenting.lobe)
        self._trackers = {band: Tracker(max(n_chunks, 1) * len(channels)) for band in self.bands}
        self._power_sum = np.zeros((len(channels), len(power_gain)))
        self._n_effective = np.zeros(len(channels))
        self._good_chunks: list[int] = []

    def add(self, timebase: Timebase, chunk: int, power: Floats) -> None:
        """Search the next chunk's auto-power: (channel, frequency), with NaN for a bad channel."""
        n_segments = self._segmenting.count(timebase.chunk(chunk).n_samples)
        n_effective = self._segmenting.effective(n_segments)
        since_last_gap = timebase.around(chunk, chunk)
        for band, tracker in self._trackers.items():
            # A gap in the recording ends every mode.
            if not self._good_chunks or self._good_chunks[-1] not in since_last_gap:
                tracker.end_tracks()
            tracker.add(chunk, self._peaks(power, band, n_effective))
        is_good = np.isfinite(power[:, 0])
        if is_good.any():
            self._power_sum[is_good] += power[is_good] * n_effective
            self._n_effective += is_good * n_effective
            self._good_chunks.append(chunk)

    def modes(self, timebase: Timebase, unit: str) -> xr.Dataset:
        """Return the modes found so far, the strongest first, for signals that are in `unit`."""
        rows = [
            (
                (band.start + track.centre_bin) * self._bin_hz,
                timebase.chunk(track.first_chunk).start_s,
                timebase.chunk(track.last_chunk).end_s(timebase.fs),
                np.sqrt(2 * track.mean_power * self._bin_hz),
                10 * np.log10(track.prominence),
                track.n_channels,
                track.strongest,
                track.clearest,
            )
            for band, tracker in self._trackers.items()
            for track in [*tracker.tracks, *self._faint_tracks(band, tracker.tracks)]
        ]
        columns = np.array(rows, float).reshape(-1, 8).T
        frequency, start, end, amplitude, prominence = columns[:5]
        n_channels, strongest, clearest = columns[5:].astype(int)
        names = np.array(self._channels.names)
        R, z = self._channels.positions[:, strongest]
        modes = xr.Dataset(
            {
                "frequency": ("mode", frequency, {"units": "Hz"}),
                "start": ("mode", start, {"units": "s"}),
                "end": ("mode", end, {"units": "s"}),
                "amplitude": ("mode", amplitude, {"units": unit}),
                "prominence": ("mode", prominence, {"units": "dB"}),
                "n_channels": ("mode", n_channels),
            },
            {
                "channel": ("mode", names[strongest]),
                "clearest": ("mode", names[clearest]),
                "R": ("mode", R, {"units": "m"}),
                "z": ("mode", z, {"units": "m"}),
            },
        )
        return modes.isel(mode=np.argsort(-amplitude, kind="stable"))

    def _faint_tracks(self, band: range, known: list[Track]) -> Iterator[Track]:
        """Yield the steady lines that show only in the mean over all the chunks."""
        if len(self._good_chunks) < 2:
            return
        # Only channels that were good for most of the time count, so that one number of segments
        # serves for all of them.
        min_effective = self._n_effective.max() / 2
        counts = np.where(self._n_effective >= min_effective, self._n_effective, np.nan)
        mean = self._power_sum / counts[:, None]
        tracker = Tracker(len(mean))
        tracker.add(self._good_chunks[0], self._peaks(mean, band, min_effective))
        for track in tracker.tracks:
            if not any(other.covers(track.last_bin, self._segmenting.lobe) for other in known):
                track.last_chunk = self._good_chunks[-1]
                yield track

    def _peaks(self, power: Floats, band: range, n_effective: float) -> Peaks:
        unfiltered = power[:, band] / self._power_gain[band]
        return Peaks.find(unfiltered, n_effective, self._segmenting.lobe)


def _pass_bands(power_gain: Floats, lobe: int) -> list[range]:
    """Return the ranges of bins that pass the filters and are wide enough to have a background."""
    is_passed = power_gain >= MIN_POWER_GAIN * power_gain.max()
    # Zero frequency, which the detrending empties, and the Nyquist frequency are not searched.
    is_passed[[0, -1]] = False
    edges = np.flatnonzero(np.diff(is_passed, prepend=False, append=False)).reshape(-1, 2)
    return [range(start, stop) for start, stop in edges if stop - start > BACKGROUND_LOBES * lobe]
