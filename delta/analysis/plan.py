"""The work on each chunk: one STFT, and then the analyses, grouped into batches."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import inf
from typing import Any

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from delta.analysis.families.base import Analysis, Batch, BatchInputs, InputForm
from delta.config.settings import Device
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.model.output import Output, rows_per_part
from delta.spectral.cross import enclosing_range
from delta.spectral.gpu import current_gpu
from delta.spectral.gpu_spectra import GpuSpectra
from delta.spectral.signal import Signal
from delta.spectral.spectra import Spectra
from delta.spectral.stft import Stft

# The limit for a result that cannot be divided into smaller parts.
MAX_PART_BYTES = 10**9

# A function like np.empty, which takes a shape and a type. Its arrays must start on a memory page.
Allocator = Callable[[tuple[int, ...], DTypeLike], NDArray[Any]]


@dataclass(frozen=True)
class Plan:
    """The results of a chunk, and the STFT and the batches that compute them."""

    outputs: list[Output]
    stft: Stft
    batches: list[Batch]

    @property
    def warnings(self) -> list[str]:
        """The analyses' warnings about their settings, each once."""
        analyses = (analysis for batch in self.batches for analysis in batch.analyses)
        return list(dict.fromkeys(text for analysis in analyses for text in analysis.warnings))

    @property
    def margin(self) -> int:
        """The number of preprocessed samples that the batches need on either side of a chunk."""
        return max((batch.margin for batch in self.batches), default=0)

    @property
    def short_chunk_outputs(self) -> set[str]:
        """The names of the results that even a chunk too short for an STFT gets.

        They are the time series, which would otherwise have a hole. Only the STFT pool has the
        samples of such a chunk.
        """
        return {
            output.name
            for batch in self.batches
            if batch.input_form is InputForm.SIGNAL_WITH_MARGINS
            for output in batch.outputs
            if output.is_time_series
        }

    def compute(
        self, signal: Signal, *, start_s: float, threads: int, device: Device, allocate: Allocator
    ) -> dict[str, NDArray[Any]]:
        """Run every batch on one preprocessed chunk in this thread, and return the arrays by name.

        These are the batches that the processor's workers run. The plan must have been made without
        `batch_bytes`, so that each result is one part. The first failure is raised.
        """

        @cache
        def spectra() -> Spectra:
            layout = self.stft.layout(len(signal.core))
            buffer = allocate((layout.nbytes,), np.uint8)
            return self.stft(
                signal.inner, origin=signal.origin, gain=signal.gain, buffer=buffer, threads=threads
            )

        @cache
        def gpu_spectra() -> GpuSpectra:
            return GpuSpectra(current_gpu(), self.stft, signal.inner, signal.origin, signal.gain)

        has_gpu = device == "gpu"
        inputs = BatchInputs(
            start_s, threads, lambda: signal, spectra, gpu_spectra if has_gpu else None
        )
        arrays: dict[str, NDArray[Any]] = {}
        for batch in self.batches:
            empty = current_gpu().host_array if has_gpu and batch.uses_gpu else allocate
            arrays |= {output.name: empty(output.shape, output.dtype) for output in batch.outputs}
            failures = batch.compute(inputs.limited_to(batch.input_form), arrays)
            for error in failures.values():
                raise error
        return arrays


def trim_stft(stft: Stft, analyses: Sequence[Analysis]) -> Stft:
    """Return the STFT of only the channels and frequency bins that these analyses need."""
    spectral = [each for each in analyses if each.batch_class.input_form is InputForm.SPECTRA]
    if not spectral:  # An STFT cannot be empty.
        return dataclasses.replace(stft, channels=stft.channels[:1], bins=range(1))
    members = np.concatenate([rows for each in spectral for rows in each.output.row_channels()])
    channels = np.flatnonzero(np.bincount(members)).astype(np.int32)
    bins = enclosing_range([each.batch_class.bins_needed(each) for each in spectral])
    return dataclasses.replace(stft, channels=channels, bins=bins)


def make_plan(analyses: Sequence[Analysis], stft: Stft, batch_bytes: float = inf) -> Plan:
    """Group the analyses into batches, whose results take at most `batch_bytes` if they can."""
    groups: dict[object, list[Analysis]] = {}
    for analysis in analyses:
        groups.setdefault(_group_key(analysis), []).append(analysis)
    batches = [
        batch for group in groups.values() for batch in _divide_group(group, stft, batch_bytes)
    ]
    outputs = {output.name: output for batch in batches for output in batch.outputs}
    return Plan([outputs[analysis.name] for analysis in analyses], stft, batches)


def _group_key(analysis: Analysis) -> object:
    """Return a value that is equal for analyses that can share a batch.

    They must be of one family, have the same rows, and be skipped for the same chunks.
    """
    settings = analysis.settings
    output = analysis.output
    entry_name = None if analysis.batch_class.combines_entries else settings.result_name
    rows = output.over, tuple(output.ref), tuple(output.cmp)
    conditions = msgspec.json.encode((settings.when, settings.time_s))
    return analysis.batch_class, entry_name, rows, conditions


def _divide_group(group: list[Analysis], stft: Stft, batch_bytes: float) -> Iterator[Batch]:
    """Yield one batch for each part of the rows that these analyses share."""
    first = group[0]
    row_bytes = sum(analysis.output.row_bytes for analysis in group)
    max_rows = batch_bytes / row_bytes if first.batch_class.is_divisible else inf
    part_rows = rows_per_part(first.output.n_rows, max_rows)
    if part_rows * row_bytes > max(batch_bytes, MAX_PART_BYTES):
        raise InputError(
            f"{first.key_prefix[:-1] or first.name} takes {format_bytes(part_rows * row_bytes)} at "
            f"once, and the limit is {format_bytes(MAX_PART_BYTES)}: choose a band_hz, fewer "
            "channels or a lower stft.nfft"
        )
    outputs = [msgspec.structs.replace(each.output, part_rows=part_rows) for each in group]
    ref, cmp = first.output.row_channels()
    for part in range(outputs[0].n_parts):
        # A result without rows has a single part, to which all its channels or pairs contribute.
        rows = slice(part * part_rows, (part + 1) * part_rows) if first.output.over else slice(None)
        yield first.batch_class(group, outputs, part, ref[rows], cmp[rows], stft)
