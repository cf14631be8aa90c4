"""Reads some channels' stored samples across chunks, and tells in which chunks each is masked."""

from collections.abc import Iterator, Sequence
from functools import cache
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.analysis.screening import ABSENT, NOT_FINITE, is_masked_for
from delta.model.channels import Indices
from delta.model.timebase import Span
from delta.results.cache import SummaryCache
from delta.results.samples.windows import chunks_of
from delta.results.snapshot import RunSnapshot

# The chunks that were read last are kept, for the next block and for the pass after the mean's.
CACHE_BYTES = 120_000_000

Mask = NDArray[np.bool_]


class _ChunkMasks(NamedTuple):
    """For each row, whether it is masked in one chunk."""

    samples: Mask
    # This adds the rows with samples that are not finite, which `mask_bad: false` lets through.
    # They would otherwise spoil the spectra of their whole block.
    segments: Mask


class ChunkReader:
    """The recorded samples and the masks of some channels of a run. Threads may share one.

    Parameters
    ----------
    snapshot
        The run, which must have samples.
    rows
        The numbers of the channels, in rising order.
    margin
        The number of samples that the preprocessing reads on either side, or None if there is none.
    chunks_per_request
        The most chunks to ask of the store at once.
    """

    def __init__(
        self, snapshot: RunSnapshot, rows: Indices, margin: int | None, chunks_per_request: int
    ) -> None:
        self.chunks_per_request = chunks_per_request
        self._snapshot = snapshot
        self._samples = snapshot.samples
        self._rows = rows
        self._has_steps = margin is not None
        self._margin = margin or 0
        self._bad_channels = cache(snapshot.bad_channels)
        self._masks: dict[int, _ChunkMasks] = {}
        self._cache = SummaryCache(CACHE_BYTES)
        names = snapshot.channels.names
        self._row_of = {names[channel]: row for row, channel in enumerate(rows)}

    def pieces(self, first_sample: int, stop_sample: int) -> Iterator[NDArray[Any]]:
        """Yield the recorded samples of a range with no gap, as one (row, time) for each chunk."""
        chunks = chunks_of(self._snapshot, first_sample, stop_sample)
        size = self.chunks_per_request
        for position in range(0, len(chunks), size):
            batch = chunks[position : position + size]
            if self._samples.has_long_chunks:  # Reading all of one would take too long.
                yield from self._samples.read(batch, self._rows, range(first_sample, stop_sample))
                continue
            for chunk, samples in zip(batch, self._read_chunks(batch), strict=True):
                start = self._snapshot.chunk_starts[chunk]
                yield samples[:, max(first_sample - start, 0) : stop_sample - start]

    def forget(self) -> None:
        """Free the chunks that were kept."""
        self._cache = SummaryCache(CACHE_BYTES)

    def _read_chunks(self, chunks: range) -> list[NDArray[Any]]:
        """Return the samples of each chunk from the cache, or else from the store."""
        found = {chunk: kept for chunk in chunks if (kept := self._cache.get(chunk)) is not None}
        if unread := [chunk for chunk in chunks if chunk not in found]:
            is_part = len(self._rows) < len(self._snapshot.channels)
            for chunk, samples in zip(unread, self._samples.read(unread, self._rows), strict=True):
                # A view of some rows would keep the others in memory, unknown to the cache.
                found[chunk] = samples.copy() if is_part else samples
                self._cache.put(chunk, found[chunk])
        return [found[chunk] for chunk in chunks]

    def extend_by_margins(self, span: Span, chunks: range) -> tuple[int, int]:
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

    def mask_of(self, chunks: Sequence[int], has_segments: bool) -> Mask:
        """Return for each row whether it is masked in any of the chunks."""
        masks = [
            masks.segments if has_segments else masks.samples
            for masks in map(self._chunk_masks, chunks)
        ]
        return masks[0] if len(masks) == 1 else np.asarray(np.any(masks, axis=0))

    def _chunk_masks(self, chunk: int) -> _ChunkMasks:
        """Return the rows that are masked in a chunk.

        A filter would spread a NaN, or the zeros of an absent sender. So with filters, a channel is
        masked wherever they would read such samples.
        """
        if chunk not in self._masks:
            faults = self._bad_channels(chunk)
            mask_bad = self._snapshot.settings.source.mask_bad
            masked = {
                name
                for name, reasons in faults.items()
                if is_masked_for(reasons, mask_bad=mask_bad)
            }
            without_spectra = self._as_mask(masked | self._flagged(chunk, NOT_FINITE))
            if self._has_steps:
                without_spectra |= self._spoilt_by_margins(chunk, without_spectra)
            without_samples = without_spectra if self._has_steps else self._as_mask(masked)
            self._masks[chunk] = _ChunkMasks(without_samples, without_spectra)
        return self._masks[chunk]

    def _spoilt_by_margins(self, chunk: int, is_masked: Mask) -> Mask:
        """Return the rows that are absent or not finite in a chunk's margins, if not yet masked."""
        neighbours = self._neighbours(chunk)
        is_spoilt, may_be_spoilt = (
            self._as_mask(set().union(*(self._flagged(each, reason) for each in neighbours)))
            for reason in (ABSENT, NOT_FINITE)
        )
        if (may_be_spoilt & ~is_masked).any():
            span = self._snapshot.timebase.chunk(chunk)
            for piece in self.pieces(*self.extend_by_margins(span, range(chunk, chunk + 1))):
                is_spoilt |= ~np.isfinite(piece).all(axis=1)
        return is_spoilt

    def _flagged(self, chunk: int, reason: str) -> set[str]:
        """Return the channels that are bad in a chunk for this reason."""
        return {name for name, reasons in self._bad_channels(chunk).items() if reason in reasons}

    def _as_mask(self, names: set[str]) -> Mask:
        mask = np.zeros(len(self._rows), bool)
        mask[[self._row_of[name] for name in names if name in self._row_of]] = True
        return mask
