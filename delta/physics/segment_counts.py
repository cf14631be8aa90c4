"""Count each pair's segments in an average, and how many independent segments they are worth."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.model.segments import Segmenting, autocorrelation
from delta.spectral.signal import Floats


class SegmentRun(NamedTuple):
    """Consecutive segments, each of which starts one hop after the last."""

    first_sample: int  # This is a position in the source, so it counts recorded samples.
    n_segments: int


class SegmentCounter:
    """Collects where the segments of an average lie, and which pairs were good in them.

    N segments are worth N² / sum(rho²) independent ones. The sum runs over all ordered pairs of
    segments, and rho is their correlation for white noise. For one run of segments this is Welch's
    formula. It also holds for runs that share samples, so a repeated window adds nothing.

    Parameters
    ----------
    n_pairs
        The number of pairs of channels.
    segmenting
        How the samples were cut into segments.
    window
        The STFT's window.
    """

    def __init__(self, n_pairs: int, segmenting: Segmenting, window: Floats) -> None:
        nfft = len(window)
        self._squared_correlation = autocorrelation(window) ** 2
        self._n_pairs = n_pairs
        self._decimation = segmenting.decimation
        self._step = segmenting.hop * segmenting.decimation
        self._length = nfft * segmenting.decimation
        # The set of good pairs seldom changes, so each one is kept once, as bits, with a number.
        self._mask_numbers: dict[bytes, int] = {}
        self._runs: list[tuple[int, int, int]] = []

    def add(self, runs: Iterable[SegmentRun], is_good: NDArray[np.bool_]) -> None:
        """Count runs of segments for the pairs that were good in them."""
        bits = np.packbits(is_good).tobytes()
        number = self._mask_numbers.setdefault(bits, len(self._mask_numbers))
        self._runs += [(*run, number) for run in runs]

    def totals(self) -> tuple[NDArray[np.int64], Floats]:
        """Return each pair's number of segments, and its effective number."""
        masks = [np.frombuffer(bits, np.uint8) for bits in self._mask_numbers]

        def good_in_both(first: int, second: int) -> NDArray[np.bool_]:
            return np.unpackbits(masks[first] & masks[second], count=self._n_pairs).view(bool)

        counts: dict[int, int] = defaultdict(int)
        for _, count, mask in self._runs:
            counts[mask] += count
        n_segments = np.zeros(self._n_pairs, np.int64)
        for mask, count in counts.items():
            n_segments[good_in_both(mask, mask)] += count

        sums: dict[tuple[int, int], float] = defaultdict(float)
        for first, second, value in self._correlation_sums():
            sums[first, second] += value
        total = np.zeros(self._n_pairs)
        for (first, second), value in sums.items():
            total[good_in_both(first, second)] += value
        return n_segments, n_segments.astype(float) ** 2 / np.where(total > 0, total, 1)

    def _correlation_sums(self) -> Iterator[tuple[int, int, float]]:
        """Yield the numbers of two masks, and a term of sum(rho²) for the pairs good in both."""
        runs = np.array(sorted(self._runs), np.int64).reshape(-1, 3)
        starts, counts, masks = runs.T
        ends = starts + (counts - 1) * self._step + self._length
        reach = -(-self._length // self._step)
        lags = np.arange(len(self._squared_correlation))
        for this, stop in enumerate(np.searchsorted(starts, ends).tolist()):
            # These are the run itself, and the later ones that start before it ends.
            others = slice(this, stop)
            offset = starts[others, None] - starts[this]
            # Segment i of this run and segment i + shift of another are `lag` samples apart.
            shift = np.arange(-reach, reach + 1) - offset // self._step
            lag = np.abs(offset + shift * self._step) / self._decimation
            n_met = np.minimum(counts[this], counts[others, None] - shift) - np.maximum(-shift, 0)
            terms = np.maximum(n_met, 0) * np.interp(lag, lags, self._squared_correlation)
            values = terms.sum(axis=1)
            values[1:] *= 2  # Two different runs meet in both orders.
            other_masks, groups = np.unique(masks[others], return_inverse=True)
            for mask, value in zip(other_masks.tolist(), np.bincount(groups, values), strict=True):
                yield int(masks[this]), mask, value
