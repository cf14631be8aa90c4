"""Where a stored run has cross-spectra, and the auto-powers that go with them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.analysis.summary import CROSS, POWER
from delta.model.channels import Indices
from delta.model.output import Output
from delta.results.snapshot import Rows, RunSnapshot


@dataclass(frozen=True, eq=False)
class CrossSource:
    """A `cross_spectrum`, a `cross_power` with its `cross_phase`, or the summary's neighbours."""

    stored: RunSnapshot
    output: Output
    phase: Output | None
    power: Output  # the summary's, an `auto_power`, or `output` itself for its self-pairs

    @property
    def name(self) -> str:
        return "summary" if self.output.name == CROSS else self.output.name

    @cached_property
    def members(self) -> tuple[Indices, Indices]:
        return self.output.members()

    @property
    def bins(self) -> range:
        spans = [output.axis.span for output in self._outputs]
        return range(max(span.start for span in spans), min(span.stop for span in spans))

    def rows_of(self, ref: Indices, cmp: Indices) -> tuple[Rows, NDArray[np.bool_]]:
        return self.output.rows_of(ref, cmp, len(self.stored.record.header.channels))

    def each(self, chunks: list[int]) -> Iterator[int]:
        return self.stored.each(chunks, *self._outputs)

    def cross(self, chunk: int, rows: Rows, bins: range) -> NDArray[Any]:
        values = self._read(self.output, chunk, rows, bins)
        if self.phase:
            phase = self._read(self.phase, chunk, rows, bins)
            turned = np.empty(values.shape, np.result_type(values, np.complex64))
            turned.real, turned.imag = values * np.cos(phase), values * np.sin(phase)
            turned[values == 0] = 0  # where there is no phase
            return turned
        if self.output.name == CROSS:
            rms, (ref, cmp) = self.stored.rms(chunk), self.members
            return np.asarray(values * (rms[ref[rows]] * rms[cmp[rows]])[:, None])
        return values

    def auto(self, chunk: int, bins: range) -> NDArray[np.float64]:
        """(streamed channel, frequency)"""
        if self.power.name == POWER:
            return self.stored.auto_power(chunk)[:, bins.start : bins.stop]
        rows, channels = self._self_rows
        found = np.full((len(self.stored.record.header.channels), len(bins)), np.nan)
        found[channels] = self._read(self.power, chunk, rows, bins).real
        return found

    @cached_property
    def _self_rows(self) -> tuple[Rows, Indices]:
        return _own_powers(self.power)

    @property
    def _outputs(self) -> list[Output]:
        return [self.output, self.power, *filter(None, [self.phase])]

    def _read(self, output: Output, chunk: int, rows: Rows, bins: range) -> NDArray[Any]:
        first = bins.start - output.axis.first
        return self.stored.read(output, chunk, rows)[:, first : first + len(bins)]


def cross_sources(stored: RunSnapshot) -> Iterator[CrossSource]:
    """The run's analyses first, and the summary last."""
    record = stored.record

    def of_kind(kind: str) -> list[Output]:
        return [output for output in record.outputs if output.kind == kind]

    halves = product(of_kind("cross_power"), of_kind("cross_phase"))
    for output, phase in [
        *((output, None) for output in of_kind("cross_spectrum")),
        *((p, phase) for p, phase in halves if (p.ref, p.cmp) == (phase.ref, phase.cmp)),
    ]:
        is_alike = record.summary_segmenting == record.segmenting
        powers = [stored.summary(POWER) if is_alike else None, output, *of_kind("auto_power")]
        used = np.union1d(*output.members())
        covering = (p for p in powers if p and np.isin(used, _own_powers(p)[1]).all())
        sources = (CrossSource(stored, output, phase, power) for power in covering)
        if best := max(sources, key=lambda source: len(source.bins), default=None):
            yield from [best] if best.bins else []
    if (cross := stored.summary(CROSS)) and (power := stored.summary(POWER)):
        yield CrossSource(stored, cross, None, power)


def _own_powers(output: Output) -> tuple[Rows, Indices]:
    """The rows that are auto-powers, and their channels."""
    ref, cmp = output.members()
    rows = np.flatnonzero(ref == cmp) if len(cmp) else np.arange(len(ref))
    return rows, ref[rows]
