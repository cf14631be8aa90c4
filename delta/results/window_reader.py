"""Turns the stored samples of a time window into the signal, a block at a time.

The samples are normalised, masked and filtered by the same functions as in the processor's workers.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.analysis.preprocessing import Preprocessing
from delta.analysis.screening import ABSENT, NOT_FINITE, NOT_FINITE_NEARBY, Screen
from delta.config.steps import StepSettings
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.formatting import format_bytes
from delta.model.timebase import Span
from delta.results.snapshot import RunSnapshot
from delta.results.windows import Window, chunks_of
from delta.spectral.signal import Floats, Signal
from delta.spectral.stft import moments

# A block has about this many samples in all its channels together.
BLOCK_SAMPLES = 4_000_000
# A window of up to this many chunks' length is never divided for the sake of memory.
MIN_BLOCK_CHUNKS = 2
# The most that a block's margins may take in double precision.
MAX_MARGIN_BYTES = 200_000_000

Mask = NDArray[np.bool_]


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

    For each window, call `scaling` and `blocks` once, and then `read` for each block.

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
        self._snapshot = snapshot
        self._samples = snapshot.samples
        self._screen = Screen.of(snapshot.record.header, settings.source)
        self._margin = self.preprocessing.margin
        self._masks: dict[int, tuple[Mask, Mask]] = {}
        self._rows = channels
        if self.preprocessing.mixes_channels:
            self._rows = np.arange(len(snapshot.channels), dtype=np.int32)
        self._kept = np.searchsorted(self._rows, channels).astype(np.int32)
        self._require_margin_within_limit()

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

        The segments start at the first sample of each of the window's spans. `nfft` and `hop` count
        samples after any decimation. With their defaults, each sample is a segment.
        """
        decimation = self.preprocessing.decimation
        length = (nfft - 1) * decimation + 1
        step = hop * decimation
        max_length = MIN_BLOCK_CHUNKS * self._snapshot.timebase.chunk_size
        if not self.preprocessing.adapts_to_samples:  # Its result must not depend on the channels.
            max_length = max(max_length, max_samples // len(self._rows))
        return [
            block
            for span in window.spans
            for block in self._divide(span, length, step, ceil(max_length / step))
        ]

    def read(self, block: Block, scaling: Scaling, threads: int = 1) -> Signal:
        """Return a block's normalised and preprocessed signal. A masked channel's gain is NaN."""
        span = block.span
        stop = span.first_sample + span.n_samples
        chunks = chunks_of(self._snapshot, span.first_sample, stop)
        first_read, stop_read = self._extend_by_margins(span, chunks)
        gain = scaling.gain[self._rows]
        gain[self._mask_of(chunks)] = np.nan
        core = range(span.first_sample - first_read, stop - first_read)
        chunk_start = self._snapshot.chunk_starts[chunks[0]]
        offset = self._snapshot.timebase.offset(chunks[0]) + span.first_sample - chunk_start
        samples = np.concatenate(list(self._pieces(first_read, stop_read)), axis=1)
        signal = Signal(samples, scaling.origin[self._rows], gain, core, offset)
        return self.preprocessing(signal, threads).channels(self._kept)

    def _divide(self, span: Span, length: int, step: int, max_segments: int) -> Iterator[Block]:
        """Yield the blocks of one span. A segment's `length` and `step` count recorded samples."""
        n_segments = max((span.n_samples - length) // step + 1, 0)
        cuts = {0, n_segments}
        chunks = chunks_of(self._snapshot, span.first_sample, span.first_sample + span.n_samples)
        for before, after in pairwise(chunks):
            if not np.array_equal(self._chunk_masks(before), self._chunk_masks(after)):
                edge = self._snapshot.chunk_starts[after] - span.first_sample
                # These are the first segment that reaches past the edge, and the first beyond it.
                for cut in ((edge - length) // step + 1, ceil(edge / step)):
                    cuts.add(min(max(cut, 0), n_segments))
        fs = self._snapshot.timebase.fs
        for start, stop in pairwise(sorted(cuts)):
            for first in range(start, stop, max_segments):
                count = min(max_segments, stop - first)
                first_sample = span.first_sample + first * step
                n_samples = (count - 1) * step + length
                mask = self._mask_of(
                    chunks_of(self._snapshot, first_sample, first_sample + n_samples)
                )
                part = Span(first_sample, n_samples, span.start_s + first * step / fs)
                yield Block(part, count, mask[self._kept])

    def _mean(self, window: Window) -> Floats:
        """Return each row's mean over a window, without the chunks in which it is masked."""
        total = np.zeros(len(self._rows))
        count = np.zeros(len(self._rows))
        for span in window.spans:
            stop = span.first_sample + span.n_samples
            chunks = chunks_of(self._snapshot, span.first_sample, stop)
            for chunk, piece in zip(chunks, self._pieces(span.first_sample, stop), strict=True):
                mean, _ = moments(piece)
                is_good = np.isfinite(mean) & ~self._chunk_masks(chunk)[0]
                total[is_good] += mean[is_good] * piece.shape[1]
                count[is_good] += piece.shape[1]
        return total / np.where(count > 0, count, np.nan)

    def _pieces(self, first_sample: int, stop_sample: int) -> Iterator[NDArray[Any]]:
        """Yield the recorded samples of a range with no gap, as one (row, time) for each chunk."""
        chunks = chunks_of(self._snapshot, first_sample, stop_sample)
        per_request = max(
            BLOCK_SAMPLES // (len(self._rows) * self._snapshot.timebase.chunk_size), 1
        )
        for position in range(0, len(chunks), per_request):
            batch = chunks[position : position + per_request]
            for chunk, samples in zip(batch, self._samples.read(batch, self._rows), strict=True):
                start = self._snapshot.chunk_starts[chunk]
                yield samples[:, max(first_sample - start, 0) : stop_sample - start]

    def _extend_by_margins(self, span: Span, chunks: range) -> tuple[int, int]:
        """Return the first sample and the end of a span with its margins, which stop at a gap."""
        timebase = self._snapshot.timebase
        first = self._neighbours(chunks[0])[0]
        last = timebase.chunk(self._neighbours(chunks[-1])[-1])
        return (
            max(span.first_sample - self._margin, self._snapshot.chunk_starts[first]),
            min(
                span.first_sample + span.n_samples + self._margin,
                last.first_sample + last.n_samples,
            ),
        )

    def _neighbours(self, chunk: int) -> range:
        """Return the stored chunks that the filters read for a chunk, which include itself."""
        timebase = self._snapshot.timebase
        around = timebase.around(chunk, ceil(self._margin / timebase.chunk_size))
        missing = [each for each in around if not self._samples.has(each)]
        first = max((each + 1 for each in missing if each < chunk), default=around.start)
        return range(first, min((each for each in missing if each > chunk), default=around.stop))

    def _mask_of(self, chunks: range) -> Mask:
        """Return for each row whether it is masked in any of the chunks."""
        return np.asarray(np.any([self._chunk_masks(chunk)[0] for chunk in chunks], axis=0))

    def _chunk_masks(self, chunk: int) -> tuple[Mask, Mask]:
        """Return for each row whether it is masked in a chunk, and whether it has no numbers there.

        A filter would spread a NaN, or the zeros of an absent sender. So with filters, a channel is
        masked wherever they would read such samples.
        """
        if chunk not in self._masks:
            faults = self._snapshot.bad_channels(chunk)
            masked = {
                name
                for name, reasons in faults.items()
                if ABSENT in reasons or (self._screen.mask_bad and reasons != [NOT_FINITE_NEARBY])
            }
            if self.preprocessing.steps:
                masked.update(*map(self._without_numbers, self._neighbours(chunk)))
            self._masks[chunk] = self._as_mask(masked), self._as_mask(self._without_numbers(chunk))
        return self._masks[chunk]

    def _without_numbers(self, chunk: int) -> set[str]:
        """Return the channels that have a sample that is not finite in a chunk, or are absent."""
        faults = self._snapshot.bad_channels(chunk)
        return {name for name, reasons in faults.items() if {NOT_FINITE, ABSENT} & set(reasons)}

    def _as_mask(self, names: set[str]) -> Mask:
        all_names = self._snapshot.channels.names
        return np.array([all_names[row] in names for row in self._rows])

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
