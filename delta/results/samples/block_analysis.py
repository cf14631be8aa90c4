"""Computes a plan's results over time windows that may be too long to hold in memory.

A short window with no gap is one block, which is analysed as a worker analyses a chunk. Otherwise
the blocks are combined: by sums where a kind has them, and else by joining the blocks' spectra.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, TypeVar

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from delta.analysis.families.base import Batch, BatchInputs, InputForm
from delta.analysis.plan import Plan, make_plan, trim_stft
from delta.config.settings import Device
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.model.output import Output
from delta.model.segments import MIN_SEGMENTS
from delta.physics.averages import average_spectra
from delta.registry.analyses import kind_spec
from delta.results.buffer_pool import BufferPool
from delta.results.samples.question import Question
from delta.results.samples.sample_spectra import MAX_SUMMED_SEGMENTS, compute_cross_spectra
from delta.results.samples.window_reader import Block, WindowReader
from delta.results.samples.windows import Window
from delta.spectral.cross import all_lags
from delta.spectral.signal import Floats, Signal, central_moments, pooled_standard_moment
from delta.spectral.spectra import Spectra, join_spectra, require_range

# The most that the samples or the segment spectra may take, for a kind that needs all at once.
MAX_INPUT_BYTES = 200_000_000
# Rows of a result are computed apart and then copied into it, this much at a time.
MAX_COPIED_BYTES = 50_000_000
# The mean spectra of this many pairs and frequencies take 200 MB, and are summed in one pass.
MAX_SUMMED_VALUES = 6_000_000

# The standardised moments of a Gaussian, by order. The results are the excess over them.
GAUSSIAN_MOMENTS = {3: 0, 4: 3}

Arrays = dict[str, NDArray[Any]]
WindowBlocks = list[tuple[Window, list[Block]]]
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class BlockAnalysis:
    """The work of one call of `Run.analyze`.

    Attributes
    ----------
    question
        The run and the settings.
    windows
        The stored samples in each window.
    reader
        The reader of the channels that the plan needs.
    plan
        The analyses, whose channel numbers are the reader's rows.
    """

    question: Question
    windows: list[Window]
    reader: WindowReader
    plan: Plan

    @cached_property
    def segment_blocks(self) -> WindowBlocks:
        """Each window with the blocks that hold its segments."""
        stft = self.plan.stft
        return [(each, self.reader.blocks(each, stft.nfft, stft.hop)) for each in self.windows]

    @cached_property
    def sample_blocks(self) -> WindowBlocks:
        """Each window with the blocks that hold its samples."""
        return [(window, self.reader.blocks(window)) for window in self.windows]

    def sample_times(self) -> Floats:
        """Return the time of each sample of the signal, in s."""
        return np.concatenate([self.reader.times(block) for block in _flatten(self.sample_blocks)])

    def compute(self, threads: int, device: Device) -> Arrays:
        """Return the array of each output. `threads` and `device` apply to a single block."""
        layout = self.plan.stft.layout(self.plan.batches[0].analyses[0].signal_info.n_samples)
        is_short = layout.nbytes <= MAX_INPUT_BYTES and layout.n_segments <= MAX_SUMMED_SEGMENTS
        blocks = _flatten(self.segment_blocks)
        if is_short and len(blocks) == 1 and len(_flatten(self.sample_blocks)) == 1:
            return self._compute_at_once(self.plan, threads, device)

        analyses = [analysis for batch in self.plan.batches for analysis in batch.analyses]
        summed = [each for each in analyses if each.spec.average_attribute]
        others = [each for each in analyses if each not in summed]
        batches = make_plan(others, trim_stft(self.plan.stft, others)).batches if others else []
        arrays: Arrays = {}
        # The kinds that may refuse come first, so that no long pass is wasted.
        for batch in sorted(batches, key=lambda batch: self._combiner(batch) is not None):
            if combine := self._combiner(batch):
                arrays |= combine(batch)
            elif batch.input_form is InputForm.SPECTRA:
                arrays |= self._join_segments(batch, threads)
            else:
                plan = Plan(batch.outputs, batch.stft, [batch])
                arrays |= self._compute_at_once(plan, threads, device)
        for over in ("pair", "channel"):
            if outputs := [each.output for each in summed if each.output.over == over]:
                arrays |= self._sum_spectra(outputs)
        return arrays

    def _combiner(self, batch: Batch) -> Callable[[Batch], Arrays] | None:
        """Return the method that makes a batch's result from those of the blocks, if any can."""
        spec = batch.analyses[0].spec
        if spec.is_mean_of_segments:
            return self._average_blocks
        if spec.moment_order:
            return self._pool_moments
        return self._concatenate if spec.is_signal else None

    def _compute_at_once(self, plan: Plan, threads: int, device: Device) -> Arrays:
        """Analyse a window with no gap as one chunk. A channel that is ever masked in it is NaN."""
        window = self.windows[0]
        n_parts = sum(len(each.spans) for each in self.windows)
        kind = plan.outputs[0].kind
        if n_parts > 1:
            raise InputError(
                f"{kind} takes one stretch of samples, and time_s has {n_parts}, counting the "
                "parts between pauses and missing chunks: ask for each in a call of its own"
            )
        _require_input_within_limit(kind, 8 * window.n_samples * self.reader.n_rows_read)
        first = _flatten(self.sample_blocks)[0]
        skipped = first.span.first_sample - window.spans[0].first_sample
        block = first._replace(
            span=structs.replace(first.span, n_samples=window.n_samples - skipped)
        )
        signal = self.reader.read(block, self.reader.scaling(window), threads)
        return plan.compute(
            signal,
            start_s=block.span.start_s,
            threads=threads,
            device=device,
            allocate=BufferPool(max_buffers=0).empty,
        )

    def _sum_spectra(self, outputs: list[Output]) -> Arrays:
        """Return results that follow from the mean spectra, for outputs that have the same rows."""
        question = self.question
        stft = self.plan.stft
        ref, cmp = outputs[0].row_channels()
        members = self.reader.channels[np.stack([ref, cmp if len(cmp) else ref])]
        band = question.bin_hz * np.array(self.plan.batches[0].analyses[0].bins)[[0, -1]]
        arrays = {output.name: np.empty(output.shape, output.dtype) for output in outputs}
        n_rows = max(MAX_SUMMED_VALUES // len(stft.bins), 1)
        for first in range(0, len(ref), n_rows):
            rows = slice(first, first + n_rows)
            pairs = members[0, rows], members[1, rows]
            mean = average_spectra(
                compute_cross_spectra(question, self.windows, pairs, stft.bins),
                question.snapshot.channels,
                pairs,
                stft.bins,
                question.bin_hz,
                question.segmenting,
                question.stft_window,
                np.arange(len(pairs[0])),
            )
            in_band = mean.within(tuple(band))
            for output in outputs:
                attribute = kind_spec(output.kind).average_attribute
                assert attribute is not None
                if "lag" in output.dims:
                    first_lag = output.axis.first - all_lags(stft.nfft).start
                    lags = slice(first_lag, first_lag + output.axis.count)
                    values = getattr(mean, attribute)[:, lags]
                else:
                    values = getattr(in_band, attribute)
                if len(cmp):
                    values[mean.n_segments < MIN_SEGMENTS] = output.fill_value
                self._copy_within_range(output, values, arrays[output.name][rows])
        return arrays

    def _join_segments(self, batch: Batch, threads: int) -> Arrays:
        """Run a batch on all the segments in which its rows' channels are not masked."""
        blocks = _flatten(self.segment_blocks)
        counts = np.array([block.n_segments for block in blocks])
        layout = replace(batch.stft.layout(0), n_segments=int(counts.sum()))
        _require_input_within_limit(batch.outputs[0].kind, layout.nbytes)
        parts = list(self._map_spectra(batch, lambda _, spectra: spectra))
        if not (batch.outputs[0].over and batch.is_divisible):
            return _run_batch(batch, join_spectra(parts), threads)
        arrays = {out.name: np.full(out.shape, out.fill_value, out.dtype) for out in batch.outputs}
        is_good = np.array([_good_rows(batch, block) for block in blocks])
        patterns, pattern_of_row = np.unique(is_good, axis=1, return_inverse=True)
        n_rows = max(MAX_COPIED_BYTES // sum(output.row_bytes for output in batch.outputs), 1)
        for number, pattern in enumerate(patterns.T):
            if counts[pattern].sum() < MIN_SEGMENTS:
                continue
            spectra = join_spectra([parts[i] for i in np.flatnonzero(pattern)])
            alike = np.flatnonzero(pattern_of_row == number)
            for rows in np.split(alike, range(n_rows, len(alike), n_rows)):
                cmp = batch.cmp[rows] if len(batch.cmp) else batch.cmp
                some_rows = replace(batch, ref=batch.ref[rows], cmp=cmp)
                for name, values in _run_batch(some_rows, spectra, threads).items():
                    arrays[name][rows] = values
        return arrays

    def _average_blocks(self, batch: Batch) -> Arrays:
        """Return a result that is a mean over segments and pairs, from that of each block."""
        (output,) = batch.outputs

        def run(block: Block, spectra: Spectra) -> tuple[NDArray[Any], int]:
            weight = block.n_segments * int(_good_rows(batch, block).sum())
            return _run_batch(batch, spectra, 1)[output.name], weight

        total = np.zeros(output.shape)
        total_weight = 0
        for values, weight in self._map_spectra(batch, run):
            if not np.isnan(values).all():
                total += values * np.float64(weight)
                total_weight += weight
        return {output.name: (total / (total_weight or np.nan)).astype(output.dtype)}

    def _pool_moments(self, batch: Batch) -> Arrays:
        """Return the skewness or the excess kurtosis of all the samples that are not masked."""
        (output,) = batch.outputs
        moments = self.reader.map_blocks(
            lambda _, __, signal: central_moments(signal.channels(batch.ref)),
            self.sample_blocks,
            output.kind,
        )
        order = batch.analyses[0].spec.moment_order
        assert order is not None
        values = pooled_standard_moment(np.array(list(moments)), order) - GAUSSIAN_MOMENTS[order]
        return {output.name: values.astype(output.dtype)}

    def _concatenate(self, batch: Batch) -> Arrays:
        """Return the samples of all blocks, end to end."""
        (output,) = batch.outputs
        array = np.empty(output.shape, output.dtype)
        first = 0
        for values in self.reader.map_blocks(
            lambda _, __, signal: signal.channels(batch.ref).values(),
            self.sample_blocks,
            output.kind,
        ):
            self._copy_within_range(output, values, array[:, first : first + values.shape[1]])
            first += values.shape[1]
        return {output.name: array}

    def _map_spectra(
        self, batch: Batch, function: Callable[[Block, Spectra], Result]
    ) -> Iterator[Result]:
        """Yield the function's result for the segment spectra of each block, using threads."""

        def run(_: int, block: Block, signal: Signal) -> Result:
            return function(block, batch.stft(signal.inner, origin=signal.origin, gain=signal.gain))

        return self.reader.map_blocks(run, self.segment_blocks, batch.outputs[0].kind)

    def _copy_within_range(self, output: Output, values: NDArray[Any], out: NDArray[Any]) -> None:
        """Copy values into a result, or raise PrecisionError if its precision cannot hold them."""
        if output.unit not in ("1", "rad"):
            peaks = np.abs(values).reshape(len(values), -1).max(axis=1)
            require_range(output.kind, peaks[np.isfinite(peaks)], self.plan.stft.precision)
        out[...] = values


def _flatten(blocks: WindowBlocks) -> list[Block]:
    return [block for _, parts in blocks for block in parts]


def _good_rows(batch: Batch, block: Block) -> NDArray[np.bool_]:
    """Return for each of a batch's channels or pairs whether it is free of masks in a block."""
    is_good = ~block.is_masked
    return is_good[batch.ref] & is_good[batch.cmp] if len(batch.cmp) else is_good[batch.ref]


def _run_batch(batch: Batch, spectra: Spectra, threads: int) -> Arrays:
    """Return a batch's results for some spectra, or raise its first failure."""

    def no_signal() -> NoReturn:
        raise TypeError("a batch that declares spectra as its input_form reads the signal")

    arrays = {out.name: np.empty(out.shape_of(len(batch.ref)), out.dtype) for out in batch.outputs}
    inputs = BatchInputs(np.nan, threads, no_signal, lambda: spectra)
    for error in batch.compute(inputs, arrays).values():
        raise error
    return arrays


def _require_input_within_limit(kind: str, nbytes: int) -> None:
    if nbytes > MAX_INPUT_BYTES:
        raise InputError(
            f"{kind} needs all its input at once, which takes {format_bytes(nbytes)}, and the "
            f"limit is {format_bytes(MAX_INPUT_BYTES)}: choose a shorter time_s or fewer channels, "
            "or add a decimate step to preprocess"
        )
