"""Compute the spectra of time windows from a run's stored samples, with the workers' kernels."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, groupby
from math import ceil
from typing import NamedTuple

import numpy as np

from delta.model.channels import Indices
from delta.physics.averages import BlockSpectra, Pairs
from delta.physics.segment_counts import SegmentRun
from delta.results.parallel import map_in_threads, question_threads
from delta.results.samples.question import Question
from delta.results.samples.window_reader import BLOCK_SAMPLES, Block, Scaling, WindowReader
from delta.results.samples.windows import Window
from delta.spectral.builds import COMPLEX
from delta.spectral.cross import QuantityRequest, cross_pass
from delta.spectral.signal import Floats, Signal
from delta.spectral.spectra import Spectra
from delta.spectral.stft import Stft
from delta.spectral.tiling import Tiling, tile_pairs

PROGRESS_LABEL = "computing spectra"
# Segments and blocks are summed in the run's precision, so longer sums would lose digits.
MAX_SUMMED_SEGMENTS = 2048
MAX_SUMMED_BLOCKS = 32
# A block starts a new sum if its amplitude is this many times the first's, lest the sum overflow.
MAX_SCALE_RATIO = 1e9
# Short blocks divide the windows into this many, if each then has enough segments.
SHORT_BLOCKS = 8
MIN_SHORT_SEGMENTS = 8
# The mean of a window with more blocks than this is found by all the threads together.
MAX_BLOCKS_FOR_ONE_THREAD = 4
# With fewer pairs for each channel, the kernel is too quick to gain from threads of its own.
MIN_PAIRS_PER_CHANNEL_FOR_THREADS = 8


def compute_auto_power(
    question: Question, windows: Sequence[Window], bins: range
) -> Iterator[tuple[Floats, int]]:
    """Yield each block's auto-power as (channel, frequency), and its number of segments."""
    if not windows:
        return
    n_channels = len(question.snapshot.channels)
    # With a very long segment, even one of every channel would take too much memory.
    group_size = max(BLOCK_SAMPLES // question.stft.nfft, 1)
    for first in range(0, n_channels, group_size):
        channels = np.arange(first, min(first + group_size, n_channels), dtype=np.int32)
        transform = _Transform(question, windows, channels, bins)
        threads = transform.threads()
        for spectra in map_in_threads(transform, transform.tasks, PROGRESS_LABEL, threads):
            yield transform.auto_power(spectra), spectra.layout.n_segments


def compute_cross_spectra(
    question: Question,
    windows: Sequence[Window],
    pairs: Pairs,
    bins: range,
    power_bins: range | None = None,
    *,
    by_block: bool = False,
) -> Iterator[BlockSpectra]:
    """Yield the mean spectra of the pairs, each over some of the windows' blocks.

    The auto-powers cover `power_bins`, if those are given and include `bins`. With `by_block`, each
    result is one short block, so that stretches of time can be compared.
    """
    if not windows:
        return
    channels = np.union1d(*pairs).astype(np.int32)
    ref, cmp = (np.searchsorted(channels, each).astype(np.int32) for each in pairs)
    tiling = tile_pairs(ref, cmp, len(channels))
    transform = _Transform(question, windows, channels, power_bins or bins, by_block)
    cross_bytes = len(ref) * len(bins) * COMPLEX[transform.stft.precision].itemsize
    threads = transform.threads(2 * cross_bytes)
    tasks = transform.tasks
    batches = [[task] for task in tasks] if by_block else list(_batches(tasks, threads))
    kernel_threads = 1
    if batches and len(ref) >= MIN_PAIRS_PER_CHANNEL_FOR_THREADS * len(channels):
        kernel_threads = question_threads() // min(threads, len(batches))

    def sum_batch(batch: Sequence[_Task]) -> list[BlockSpectra]:
        sums: list[_CrossSum] = []
        for task in batch:
            spectra = transform(task)
            if not sums or not sums[-1].can_add(spectra):
                sums.append(_CrossSum(tiling, bins, spectra, kernel_threads))
            sums[-1].add(spectra, transform.auto_power(spectra), task.block.span.first_sample)
        return [each.mean() for each in sums]

    yield from chain.from_iterable(map_in_threads(sum_batch, batches, PROGRESS_LABEL, threads))


class _Task(NamedTuple):
    """A block to read and transform, and a function that gives its window's normalisation."""

    block: Block
    scaling: Callable[[], Scaling]


class _Transform:
    """The STFT of some channels in some windows. Call it on each of its `tasks`, in any thread."""

    def __init__(
        self,
        question: Question,
        windows: Sequence[Window],
        channels: Indices,
        bins: range,
        in_short_blocks: bool = False,
    ) -> None:
        snapshot = question.snapshot
        self._max_segments = MAX_SUMMED_SEGMENTS
        if in_short_blocks:
            n_samples = sum(window.n_samples for window in windows) // SHORT_BLOCKS
            n_segments = question.segmenting.count(min(n_samples, snapshot.timebase.chunk_size))
            self._max_segments = min(max(n_segments + 1, MIN_SHORT_SEGMENTS), MAX_SUMMED_SEGMENTS)
        self._n_channels = len(question.channels)
        self._channels = channels
        is_own = channels < len(snapshot.channels)
        self._reference = None if is_own.all() else question.reference
        self._reader = WindowReader(snapshot, channels[is_own], question.preprocess)
        self.stft = Stft(
            fs=self._reader.fs,
            window=question.stft_window,
            hop=question.stft.hop,
            detrend=question.stft.detrend,
            channels=np.arange(len(channels), dtype=np.int32),
            bins=bins,
            precision=snapshot.settings.precision,
        )
        # In the order of time, windows that share a chunk find it in the reader's cache.
        in_order = sorted(windows, key=lambda window: window.spans[0].first_sample)
        self.tasks = [task for window in in_order for task in self._tasks_of(window)]

    def threads(self, other_bytes: int = 0) -> int:
        """Return how many threads may work on the tasks, if each also holds `other_bytes`."""
        return self._reader.threads_for((task.block for task in self.tasks), other_bytes)

    def __call__(self, task: _Task) -> Spectra:
        """Return the segment spectra of a block."""
        signal = self._reader.read(task.block, task.scaling())
        if self._reference:
            fs = self._reader.fs
            times_s = task.block.span.start_s + np.arange(len(signal.core)) / fs
            signal = Signal.of(np.vstack([signal.values(), self._reference.at(times_s, fs)]))
        return self.stft(signal.inner, origin=signal.origin, gain=signal.gain)

    def auto_power(self, spectra: Spectra) -> Floats:
        """Return Sxx in double precision as (channel, frequency), with NaN for other channels."""
        n_bins = len(self.stft.bins)
        amplitude = spectra.amplitude[:, :n_bins] * spectra.scale[:, None]
        power = np.full((self._n_channels, n_bins), np.nan)
        power[self._channels] = amplitude**2
        return power

    def _tasks_of(self, window: Window) -> list[_Task]:
        """Return the tasks that together transform each segment of a window once."""
        stft = self.stft
        step = stft.hop * self._reader.preprocessing.decimation
        max_samples = min(len(stft.channels) * self._max_segments * step, BLOCK_SAMPLES)
        blocks = self._reader.blocks(window, stft.nfft, stft.hop, max_samples)
        blocks = [block for block in blocks if not block.is_masked.all()]
        scaling = cache(partial(self._reader.scaling, window))
        if len(blocks) > MAX_BLOCKS_FOR_ONE_THREAD:
            scaling()
        return [_Task(block, scaling) for block in blocks]


def _batches(tasks: Sequence[_Task], threads: int) -> Iterator[Sequence[_Task]]:
    """Yield the tasks in batches with one set of bad channels, several for each thread."""
    size = min(ceil(len(tasks) / (4 * threads)), MAX_SUMMED_BLOCKS)
    for _, group in groupby(tasks, lambda task: task.block.is_masked.tobytes()):
        same_mask = list(group)
        for first in range(0, len(same_mask), size):
            yield same_mask[first : first + size]


class _CrossSum:
    """A sum of the spectra of blocks with the same good channels, weighted by their segments.

    For all pairs, adding a block in double precision would take as long as computing it. So S is
    summed in the run's precision, and relative to the scales of the `first` block, so that no
    signal is too large or too small for that.
    """

    def __init__(self, tiling: Tiling, bins: range, first: Spectra, threads: int) -> None:
        self._bins = bins
        self._tiling = tiling
        self._threads = threads
        self._scale = first.scale.copy()
        self._cross = np.empty((len(tiling.ref), len(bins)), COMPLEX[first.layout.precision])
        self._term = np.empty_like(self._cross)
        self._power: Floats | float = 0.0
        self._segments: list[SegmentRun] = []

    def can_add(self, spectra: Spectra) -> bool:
        """Return whether a block has the same good channels as the first, and a similar scale."""
        has_same_channels = np.array_equal(np.isnan(spectra.scale), np.isnan(self._scale))
        return has_same_channels and not np.any(spectra.scale > MAX_SCALE_RATIO * self._scale)

    def add(self, spectra: Spectra, power: Floats, first_sample: int) -> None:
        """Add a block's segment spectra and its auto-power. It starts at `first_sample`."""
        count = spectra.layout.n_segments
        scale = spectra.scale / np.where(self._scale > 0, self._scale, 1) * np.sqrt(count)
        out = self._term if self._segments else self._cross
        request = QuantityRequest("cross_spectrum", self._bins, out)
        cross_pass(spectra.rescaled(scale), self._tiling, [request], self._threads)
        if self._segments:
            self._cross += self._term
        self._power = self._power + power * count
        self._segments.append(SegmentRun(first_sample, count))

    def mean(self) -> BlockSpectra:
        """Return the mean spectra of all the segments that were added."""
        count = sum(run.n_segments for run in self._segments)
        scale = self._scale[self._tiling.ref] * self._scale[self._tiling.cmp] / count
        return BlockSpectra(self._cross, np.asarray(self._power) / count, self._segments, scale)
