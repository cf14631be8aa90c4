"""Compute the spectra of time windows from a run's stored samples, with the workers' kernels."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from delta.model.channels import Indices
from delta.physics.averages import BlockSpectra, Pairs
from delta.physics.segment_counts import SegmentRun
from delta.results.parallel import map_in_threads, question_threads
from delta.results.question import Question
from delta.results.window_parts import threads_within_memory
from delta.results.window_reader import BLOCK_SAMPLES, Block, Scaling, WindowReader
from delta.results.windows import Window
from delta.spectral.builds import COMPLEX
from delta.spectral.cross import QuantityRequest, cross_pass
from delta.spectral.signal import Floats
from delta.spectral.spectra import Spectra, join_spectra
from delta.spectral.stft import Stft
from delta.spectral.tiling import tile_pairs

# The most that the segment spectra of one task may take, unless they are a single segment's.
MAX_TASK_BYTES = 64_000_000
# The kernels sum over segments in the run's precision, so a longer sum would lose digits.
MAX_SUMMED_SEGMENTS = 2048
# With this many pairs for each channel, adding up S costs more than joining the blocks' spectra.
MIN_PAIRS_PER_CHANNEL_TO_JOIN = 8
MAX_JOINED_BYTES = 128_000_000
# A block's sample takes about this much while it is read, filtered and transformed.
BYTES_PER_SAMPLE = 16


class _Task(NamedTuple):
    """Some segments of a block, which one thread reads and transforms."""

    window: Window
    scaling: Scaling | None  # None means that this is the window's only task, which finds it.
    block: Block
    segments: range


class _Transformed(NamedTuple):
    """Segment spectra, and where those segments lie."""

    spectra: Spectra
    segments: list[SegmentRun]


def compute_auto_power(
    question: Question, windows: Sequence[Window], bins: range
) -> Iterator[tuple[Floats, int]]:
    """Yield each block's auto-power as (channel, frequency), and its number of segments."""
    n_channels = len(question.snapshot.channels)
    # With a very long segment, even one of every channel would take too much memory.
    group_size = max(BLOCK_SAMPLES // question.stft.nfft, 1)
    for first in range(0, n_channels, group_size):
        channels = np.arange(first, min(first + group_size, n_channels), dtype=np.int32)
        for spectra, _ in _transform(question, windows, channels, bins):
            yield _auto_power(spectra, channels, n_channels), spectra.layout.n_segments


def compute_cross_spectra(
    question: Question, windows: Sequence[Window], pairs: Pairs, bins: range
) -> Iterator[BlockSpectra]:
    """Yield the spectra of the pairs, block by block. Each result overwrites the one before."""
    if not windows:
        return
    channels = np.union1d(*pairs).astype(np.int32)
    ref, cmp = (np.searchsorted(channels, each).astype(np.int32) for each in pairs)
    tiling = tile_pairs(ref, cmp, len(channels))
    cross = np.empty((len(ref), len(bins)), COMPLEX[question.snapshot.settings.precision])
    blocks = _transform(question, windows, channels, bins)
    threads = 1
    if len(ref) >= MIN_PAIRS_PER_CHANNEL_TO_JOIN * len(channels):
        blocks = _join_blocks(blocks)
        threads = question_threads()
    for spectra, segments in blocks:
        # The channels' scales are applied in double precision, so that no signal is too large.
        unscaled = spectra.rescaled(np.sign(np.abs(spectra.scale)))
        cross_pass(unscaled, tiling, [QuantityRequest("cross_spectrum", bins, cross)], threads)
        power = _auto_power(spectra, channels, len(question.snapshot.channels))
        yield BlockSpectra(cross, power, segments, spectra.scale[ref] * spectra.scale[cmp])


def _transform(
    question: Question, windows: Sequence[Window], channels: Indices, bins: range
) -> Iterator[_Transformed]:
    """Yield the segment spectra of some channels for each task, in order, using threads."""
    if not windows:
        return
    snapshot = question.snapshot
    reader = WindowReader(snapshot, channels, question.preprocess)
    stft = Stft(
        fs=reader.fs,
        window=question.stft_window,
        hop=question.stft.hop,
        detrend=question.stft.detrend,
        channels=np.arange(len(channels), dtype=np.int32),
        bins=bins,
        precision=snapshot.settings.precision,
    )
    step = stft.hop * reader.preprocessing.decimation

    def run(task: _Task) -> _Transformed:
        signal = reader.read(task.block, task.scaling or reader.scaling(task.window))
        first = task.segments.start * stft.hop
        stop = task.segments[-1] * stft.hop + stft.nfft
        # Samples after the last segment do no harm, and cutting them off would need a copy.
        is_whole_block = len(task.segments) == task.block.n_segments
        samples = signal.inner if is_whole_block else signal.inner[:, first:stop]
        spectra = stft(samples, origin=signal.origin, gain=signal.gain)
        first_sample = task.block.span.first_sample + task.segments.start * step
        return _Transformed(spectra, [SegmentRun(first_sample, len(task.segments))])

    tasks = list(_plan_tasks(reader, stft, windows))
    n_read = len(snapshot.channels) if reader.preprocessing.mixes_channels else len(channels)
    longest = max((task.block.span.n_samples for task in tasks), default=0)
    n_samples = longest + 2 * reader.preprocessing.margin
    threads = threads_within_memory(MAX_TASK_BYTES // 2 + n_read * n_samples * BYTES_PER_SAMPLE)
    yield from map_in_threads(run, tasks, "computing spectra", threads)


def _plan_tasks(reader: WindowReader, stft: Stft, windows: Sequence[Window]) -> Iterator[_Task]:
    """Yield the tasks that together transform each segment of the windows once."""
    shape, dtype = stft.layout(stft.nfft).arrays[0]
    max_segments = max(MAX_TASK_BYTES // (int(np.prod(shape)) * dtype.itemsize), 1)
    step = stft.hop * reader.preprocessing.decimation
    max_samples = len(stft.channels) * min(max_segments, MAX_SUMMED_SEGMENTS) * step
    for window in windows:
        blocks = reader.blocks(window, stft.nfft, stft.hop, min(max_samples, BLOCK_SAMPLES))
        parts = [
            (block, range(first, min(first + max_segments, block.n_segments)))
            for block in blocks
            if not block.is_masked.all()
            for first in range(0, block.n_segments, max_segments)
        ]
        scaling = reader.scaling(window) if len(parts) > 1 else None
        for block, segments in parts:
            yield _Task(window, scaling, block, segments)


def _join_blocks(blocks: Iterable[_Transformed]) -> Iterator[_Transformed]:
    """Join consecutive blocks that have the same good channels, so that one pass sums them all."""
    for _, same_mask in groupby(blocks, lambda block: np.isnan(block.spectra.scale).tobytes()):
        batch: list[_Transformed] = []
        for block in same_mask:
            layouts = [each.spectra.layout for each in (*batch, block)]
            is_too_large = sum(layout.nbytes for layout in layouts) > MAX_JOINED_BYTES
            is_too_long = sum(layout.n_segments for layout in layouts) > MAX_SUMMED_SEGMENTS
            if batch and (is_too_large or is_too_long):
                yield _join(batch)
                batch = []
            batch.append(block)
        yield _join(batch)


def _join(blocks: Sequence[_Transformed]) -> _Transformed:
    spectra = join_spectra([block.spectra for block in blocks])
    return _Transformed(spectra, [run for block in blocks for run in block.segments])


def _auto_power(spectra: Spectra, channels: Indices, n_channels: int) -> Floats:
    """Return Sxx in double precision as (channel, frequency), with NaN for the other channels."""
    n_bins = len(spectra.layout.bins)
    power = np.full((n_channels, n_bins), np.nan)
    power[channels] = (spectra.amplitude[:, :n_bins] * spectra.scale[:, None]) ** 2
    return power
