"""Turns the stored samples of a time window into the signal, a block at a time.

The samples are normalised, masked and filtered by the same functions as in the processor's workers.
"""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import pairwise
from math import ceil
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from delta.analysis.preprocessing import Preprocessing
from delta.analysis.screening import Screen
from delta.config.steps import StepSettings
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.formatting import format_bytes
from delta.model.timebase import Span
from delta.results.parallel import map_in_threads, question_threads
from delta.results.samples.chunk_reader import ChunkReader, Mask
from delta.results.samples.windows import Window, chunks_of
from delta.results.snapshot import RunSnapshot
from delta.spectral.signal import Floats, Signal, block_means

# A block has about this many samples in all its channels together.
BLOCK_SAMPLES = 4_000_000
# Blocks of a single channel are kept this short, so that the threads have several to share.
MAX_BLOCK_LENGTH = 250_000
# Steps that adapt to the samples get blocks of this many chunks' length, whatever the channels.
MIN_BLOCK_CHUNKS = 2
# The memory that the threads of one question may take together.
THREADS_BYTES = 600_000_000
# The most that a block's margins may take in double precision.
MAX_MARGIN_BYTES = 200_000_000

Result = TypeVar("Result")


class Block(NamedTuple):
    """A part of a window that has no gap, holds whole segments, and has one set of bad channels."""

    span: Span  # These are the recorded samples, without the filters' margins.
    n_segments: int
    is_masked: Mask  # This has a value for each of the reader's channels.


class Scaling(NamedTuple):
    """A window's normalisation. The signal of each channel is (samples - origin) * gain."""

    origin: Floats
    gain: Floats


class WindowReader:
    """Reads some channels of a run as the signal that is analysed. Threads may share one.

    For each window, call `scaling` and `blocks` once, and then `read` for each block. `map_blocks`
    does all that on threads.

    A channel is masked in the chunks in which the run flagged it. Its mean leaves them out.

    Parameters
    ----------
    snapshot
        The run, which must have samples.
    channels
        The numbers of the channels to read, in rising order. Each is a row of the signal.
    preprocess
        The filters and other steps. None means those of the run.

    Attributes
    ----------
    preprocessing : Preprocessing
        The steps, as designed for the run's sample rate.
    fs : float
        The signal's sample rate after any decimation, in Hz.
    attributes : dict
        That rate and the steps, as the `attrs` of a result.
    """

    def __init__(
        self, snapshot: RunSnapshot, channels: Indices, preprocess: Sequence[StepSettings] | None
    ) -> None:
        settings = snapshot.settings
        timebase = snapshot.timebase
        steps = settings.preprocess if preprocess is None else preprocess
        self.channels = channels
        self.preprocessing = Preprocessing.of(
            steps, timebase.fs, timebase.longest_chunk, settings.precision
        )
        self.fs = timebase.fs / self.preprocessing.decimation
        self.attributes = {"fs": self.fs, "preprocess": msgspec.json.encode(steps).decode()}
        self._snapshot = snapshot
        self._screen = Screen.of(snapshot.record.header, settings.source)
        self._margin = self.preprocessing.margin
        # The SVD sets and restores the process's number of BLAS threads, so one runs at a time.
        self._lock = threading.Lock() if self.preprocessing.mixes_channels else nullcontext()
        self._rows = channels
        if self.preprocessing.mixes_channels:
            self._rows = np.arange(len(snapshot.channels), dtype=np.int32)
        self._kept = np.searchsorted(self._rows, channels).astype(np.int32)
        request_length = min(BLOCK_SAMPLES // len(self._rows), MAX_BLOCK_LENGTH)
        self._chunks = ChunkReader(
            snapshot,
            self._rows,
            self._margin if self.preprocessing.steps else None,
            max(request_length // timebase.chunk_size, 1),
        )
        self._require_margin_within_limit()

    @property
    def unit(self) -> str:
        """The unit of the signal."""
        return self._screen.unit

    @property
    def n_rows_read(self) -> int:
        """The number of channels that are read, which is all of them if a step mixes them."""
        return len(self._rows)

    def scaling(self, window: Window) -> Scaling:
        """Return a window's normalisation, which may need a pass over its samples for the mean."""
        mean = np.full(len(self._snapshot.channels), np.nan)
        if self._screen.normalise == "chunk":
            mean[self._rows] = self._mean(window)
        with np.errstate(divide="ignore", invalid="ignore"):
            origin, gain = self._screen.scaling(mean, {})
        is_usable = np.isfinite(origin + gain)
        return Scaling(np.where(is_usable, origin, 0), np.where(is_usable, gain, np.nan))

    def blocks(
        self, window: Window, nfft: int = 1, hop: int = 1, max_samples: int = BLOCK_SAMPLES
    ) -> list[Block]:
        """Divide a window into blocks, which together hold each of its segments once.

        The segments start at the first sample of each of the window's spans that any decimation
        keeps. `nfft` and `hop` count the kept samples. By default each sample is a segment.
        """
        decimation = self.preprocessing.decimation
        length = (nfft - 1) * decimation + 1
        step = hop * decimation
        # Segments that overlap by more than half take more memory than their samples do.
        segment_cost = max(step, nfft // 2)
        if self.preprocessing.adapts_to_samples:  # Its result must not depend on the channels.
            max_length = MIN_BLOCK_CHUNKS * self._snapshot.timebase.chunk_size
            max_segments = ceil(max_length / max(step, segment_cost // 4))
        else:
            # A block at least as long as its margins spends at most half its time on them.
            max_length = max(
                min(max_samples // len(self._rows), MAX_BLOCK_LENGTH), 2 * self._margin
            )
            max_segments = ceil(max(max_length, 1) / segment_cost)
        blocks: list[Block] = []
        counts = window.segment_counts(nfft, hop, decimation)
        for span, count in zip(window.spans, counts, strict=True):
            if count:
                skipped = window.samples_before_grid(span, decimation)
                start_s = span.start_s + skipped / self._snapshot.timebase.fs
                on_grid = Span(span.first_sample + skipped, span.n_samples - skipped, start_s)
                blocks += self._divide(on_grid, count, length, step, max_segments)
        return blocks

    def times(self, block: Block, hop: int = 1, delay: float = 0) -> Floats:
        """Return the time in s that lies `delay` samples into each of a block's segments.

        `hop` and `delay` count samples after any decimation. A sample gets the same time to the
        last bit in every window, so that xarray can align two results.
        """
        timebase = self._snapshot.timebase
        first = block.span.first_sample
        number = bisect_right(timebase.spans, first, key=lambda span: span.first_sample) - 1
        recorded = timebase.spans[number]
        steps = (np.arange(block.n_segments) * hop + delay) * self.preprocessing.decimation
        return np.asarray(recorded.start_s + (first - recorded.first_sample + steps) / timebase.fs)

    def map_blocks(
        self,
        function: Callable[[int, Block, Signal], Result],
        blocks: Sequence[tuple[Window, list[Block]]],
        label: str,
    ) -> Iterator[Result]:
        """Yield `function(number of the window, block, signal)` for each block, in order.

        `blocks` has each window with its blocks. The function runs on threads, as many as the
        memory allows, and `label` names the work in the progress display.
        """
        # A window of one block is normalised by the thread that reads it, which has it in cache.
        scalings = [self.scaling(window) if len(parts) > 1 else None for window, parts in blocks]
        tasks = [(number, block) for number, (_, parts) in enumerate(blocks) for block in parts]

        def run(task: tuple[int, Block]) -> Result:
            number, block = task
            scaling = scalings[number] or self.scaling(blocks[number][0])
            return function(number, block, self.read(block, scaling))

        return map_in_threads(run, tasks, label, self.threads_for(block for _, block in tasks))

    def threads_for(self, blocks: Iterable[Block], other_bytes: int = 0) -> int:
        """Return how many threads may work on the blocks, if each also holds `other_bytes`."""
        longest = max((block.span.n_samples for block in blocks), default=1)
        n_read = max(longest + 2 * self._margin, self._snapshot.timebase.longest_chunk)
        bytes_per_sample = 64 if self.preprocessing.adapts_to_samples else 32
        threads = THREADS_BYTES // (bytes_per_sample * n_read * len(self._rows) + other_bytes)
        return min(max(threads, 1), question_threads())

    def read(self, block: Block, scaling: Scaling, threads: int = 1) -> Signal:
        """Return a block's normalised and preprocessed signal. A masked channel's gain is NaN."""
        span = block.span
        stop = span.first_sample + span.n_samples
        chunks = chunks_of(self._snapshot, span.first_sample, stop)
        first_read, stop_read = self._chunks.extend_by_margins(span, chunks)
        gain = scaling.gain[self._rows]
        gain[self._chunks.mask_of(chunks, has_segments=False)] = np.nan
        gain[self._kept[block.is_masked]] = np.nan
        core = range(span.first_sample - first_read, stop - first_read)
        chunk_start = self._snapshot.chunk_starts[chunks[0]]
        offset = self._snapshot.timebase.offset(chunks[0]) + span.first_sample - chunk_start
        samples = np.concatenate(list(self._chunks.pieces(first_read, stop_read)), axis=1)
        signal = Signal(samples, scaling.origin[self._rows], gain, core, offset)
        with self._lock:
            return self.preprocessing(signal, threads).channels(self._kept)

    def forget(self) -> None:
        """Free the samples that were kept for the next block."""
        self._chunks.forget()

    def _divide(
        self, span: Span, n_segments: int, length: int, step: int, max_segments: int
    ) -> Iterator[Block]:
        """Yield the blocks of one span. A segment's `length` and `step` count recorded samples."""
        has_segments = length > 1
        cuts = {0, n_segments}
        chunks = chunks_of(self._snapshot, span.first_sample, span.first_sample + span.n_samples)
        masks = [self._chunks.mask_of([chunk], has_segments) for chunk in chunks]
        for chunk, (before, after) in zip(chunks[1:], pairwise(masks), strict=True):
            if not np.array_equal(before, after):
                edge = self._snapshot.chunk_starts[chunk] - span.first_sample
                # These are the first segment that reaches past the edge, and the first beyond it.
                for cut in ((edge - length) // step + 1, ceil(edge / step)):
                    cuts.add(min(max(cut, 0), n_segments))
        fs = self._snapshot.timebase.fs
        for start, stop in pairwise(sorted(cuts)):
            # The blocks are equally long, because a short one would give poor noise estimates.
            n_blocks = ceil((stop - start) / max_segments)
            firsts = [start + (stop - start) * i // n_blocks for i in range(n_blocks + 1)]
            for first, after_last in pairwise(firsts):
                first_sample = span.first_sample + first * step
                n_samples = (after_last - first - 1) * step + length
                touched = chunks_of(self._snapshot, first_sample, first_sample + n_samples)
                if after_last == n_segments and self.preprocessing.adapts_to_samples:
                    # Such a step must also see the samples after the last segment, as in a worker.
                    ends = (span, self._snapshot.timebase.chunk(touched[-1]))
                    n_samples = min(end.first_sample + end.n_samples for end in ends) - first_sample
                part = Span(first_sample, n_samples, span.start_s + first * step / fs)
                mask = self._chunks.mask_of(touched, has_segments)
                yield Block(part, after_last - first, mask[self._kept])

    def _mean(self, window: Window) -> Floats:
        """Return each row's mean over a window, without the chunks in which it is masked."""
        ranges: list[tuple[int, int]] = []
        for span in window.spans:
            stop = span.first_sample + span.n_samples
            chunks = chunks_of(self._snapshot, span.first_sample, stop)
            size = self._chunks.chunks_per_request
            edges = [self._snapshot.chunk_starts[chunk] for chunk in chunks[size::size]]
            ranges += pairwise([span.first_sample, *edges, stop])
        total, count = sum(map_in_threads(self._sum, ranges, "finding the mean"), np.zeros((2, 1)))
        return np.asarray(total / np.where(count > 0, count, np.nan))

    def _sum(self, limits: tuple[int, int]) -> Floats:
        """Return each row's sum and count of unmasked samples in a range, as (2, row)."""
        sums = np.zeros((2, len(self._rows)))
        chunks = chunks_of(self._snapshot, *limits)
        for chunk, piece in zip(chunks, self._chunks.pieces(*limits), strict=True):
            n_samples = piece.shape[1]
            mean = block_means(piece, n_samples)[:, 0]
            is_good = np.isfinite(mean) & ~self._chunks.mask_of([chunk], has_segments=False)
            sums[0] += np.where(is_good, mean * n_samples, 0)
            sums[1] += is_good * n_samples
        return sums

    def _require_margin_within_limit(self) -> None:
        timebase = self._snapshot.timebase
        n_samples = min(2 * self._margin, timebase.n_samples)
        nbytes = n_samples * len(self._rows) * 8
        if nbytes > MAX_MARGIN_BYTES:
            raise InputError(
                f"the filters ring for {self._margin / timebase.fs:.3g} s, and that much of "
                f"{len(self._rows)} channels takes {format_bytes(nbytes)}, where the limit is "
                f"{format_bytes(MAX_MARGIN_BYTES)}: ask for fewer channels, widen the narrowest "
                "band, raise the lowest cutoff, or lower an order"
            )
