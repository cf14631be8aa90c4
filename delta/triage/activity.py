"""The score "activity": how far a chunk departs from what the shot has been like before it.

Power is compared with each channel's own background at each frequency, over 1, 2 and 4 ms. So a
weak burst counts, and a steady line does not, however strong it is. Steps of the level count too.
"""

import numpy as np

from delta.analysis.screening import Screen
from delta.config.triage import ACTIVITY
from delta.model.messages import ChunkData, Header
from delta.spectral.bursts import excess_power
from delta.spectral.cross import all_bins
from delta.spectral.signal import Floats
from delta.spectral.spectra import aligned_bytes
from delta.spectral.stft import Stft
from delta.spectral.windows import make_window
from delta.triage.background import Background, Routine, Steps
from delta.triage.scorer import Scorer

SEGMENT_S = 5e-4
MIN_NFFT = 8
MIN_SEGMENTS = 16
POINTS_PER_SEGMENT = 2
# For each number of segments in a run, the sum of their relative powers that noise exceeds in
# about 1 % of the runs.
THRESHOLDS = {2: 6.6, 4: 10.0, 8: 16.0}
STEP_THRESHOLD = 6.6  # This is the same for a squared step.
# Noise gives an excess of about this in one channel, so less says nothing.
NOISE_EXCESS = 3.0
# In a shot's first chunks, this quantile over the frequencies stands for the routine level.
FIRST_QUANTILE = 0.9
# A step with this excess is a crash. Its own spectrum, up to so many segments away, is no burst.
CRASH_EXCESS = 30.0
CRASH_SEGMENTS = 2


class Activity(Scorer):
    """Scores a chunk by its greatest excess, over what is routine at that frequency.

    A chunk with nothing new in it scores about 1 to 4.
    """

    name = ACTIVITY

    def __init__(self, header: Header, screen: Screen) -> None:
        super().__init__(header, screen)
        timebase = header.timebase
        n_samples = timebase.longest_chunk
        wanted = min(max(SEGMENT_S * timebase.fs, 4 * MIN_NFFT), n_samples / MIN_SEGMENTS)
        nfft = max(2 ** round(np.log2(wanted)), MIN_NFFT)
        channels = np.arange(len(header.channels), dtype=np.int32)
        window = make_window("hann", nfft)
        # Without overlap this takes half the time, and a burst of 1 ms still fills a segment.
        self._stft = Stft(
            timebase.fs, window, nfft, "constant", channels, all_bins(nfft)[1:-1], "single"
        )
        self._buffer = aligned_bytes(self._stft.layout(n_samples).nbytes)
        self._block_size = nfft // POINTS_PER_SEGMENT
        self._steps = Steps(self._block_size / timebase.fs, n_samples // self._block_size)
        self._power = Background()
        self._routine = Routine()

    def __call__(self, chunk_data: ChunkData) -> float:
        """Return the chunk's score, or 0 if it is too short or has no working channel."""
        n_segments = self._stft.n_segments(chunk_data.chunk.n_samples)
        if n_segments < min(THRESHOLDS):
            return 0.0
        trace, is_usable = self.levels(chunk_data, self._block_size)
        spectra = self._stft(chunk_data.samples, buffer=self._buffer)
        power = np.square(spectra.amplitude[:, : len(self._stft.bins)] * spectra.scale[:, None])
        ratio = self._power.ratio(power, is_usable)
        widths = [min(width, n_segments) for width in THRESHOLDS]
        bursts = excess_power(spectra, ratio, widths, list(THRESHOLDS.values()))

        steps = self._steps(trace, is_usable, follows_on=self.follows_on(chunk_data))
        steps = np.maximum(steps - STEP_THRESHOLD, 0) / 2
        crashes = steps.sum(axis=0) - (steps.max(axis=0) if len(steps) > 2 else 0)
        if not is_usable.any():
            return 0.0
        at_crash = (
            np.flatnonzero(crashes > CRASH_EXCESS) - self._steps.delay
        ) // POINTS_PER_SEGMENT
        for runs, width in zip(bursts, widths, strict=True):
            for segment in np.unique(at_crash):
                first = segment - CRASH_SEGMENTS - width + 1
                runs[:, max(first, 0) : max(segment + CRASH_SEGMENTS + 1, 0)] = 0
        return self._over_routine(bursts.max(axis=2), crashes.max())

    def _over_routine(self, bursts: Floats, crash: float) -> float:
        """Return the greatest ratio of an excess to its routine level. `bursts` is (width, bin).

        That level is higher where turbulence makes the channels fluctuate together.
        """
        beside = np.pad(bursts, ((0, 0), (1, 1)))
        blurred = np.max([beside[:, :-2], bursts, beside[:, 2:]], axis=0)
        usual = self._routine.level(np.append(blurred, crash) + NOISE_EXCESS)
        excess = np.append(bursts, crash) + NOISE_EXCESS
        if usual is None:
            usual = np.full(len(excess), np.quantile(excess, FIRST_QUANTILE))
        return float(np.max(excess / np.maximum(usual, np.median(usual))))
