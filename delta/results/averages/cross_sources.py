"""Find the cross-spectra in a stored run, and the auto-powers that go with them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.analysis.summary import CROSS, POWER, SUMMARY
from delta.config.section import Interval
from delta.errors import InputError, suggest
from delta.model.channels import Indices
from delta.model.output import Output
from delta.physics.averages import Pairs
from delta.results.samples.question import SAMPLES
from delta.results.snapshot import Rows, RunSnapshot, unscale


@dataclass(frozen=True, eq=False)
class CrossSource:
    """A set of stored results from which cross-spectra and their auto-powers can be read.

    Attributes
    ----------
    snapshot
        The run.
    output
        A `cross_spectrum`, a `cross_power`, or the summary's cross-spectra of neighbours.
    phase
        The `cross_phase` that goes with a `cross_power`, and otherwise None.
    power
        The summary's auto-power, an `auto_power`, or `output` itself if it has the self-pairs.
    """

    snapshot: RunSnapshot
    output: Output
    phase: Output | None
    power: Output

    @property
    def name(self) -> str:
        """The name by which a user chooses this source."""
        return SUMMARY if self.output.name == CROSS else self.output.name

    @cached_property
    def pairs(self) -> Pairs:
        """The indices of the ref and cmp channels of every stored pair."""
        return self.output.row_channels()

    @property
    def outputs(self) -> list[Output]:
        """The stored results that a chunk must have for its spectra to be read."""
        return [output for output in (self.output, self.power, self.phase) if output]

    @property
    def bins(self) -> range:
        """The frequency bins that all of the source's results cover."""
        spans = [output.axis.span for output in self.outputs]
        return range(max(span.start for span in spans), min(span.stop for span in spans))

    @property
    def power_bins(self) -> range:
        """The frequency bins of the auto-powers, which may be more."""
        return self.power.axis.span

    @property
    def nfft(self) -> int:
        """The length of the segments. The summary's may be shorter than the run's."""
        return self.snapshot.record.segmenting_of(self.output).nfft

    @property
    def row_bytes(self) -> int:
        """The number of bytes that are read for one pair and one chunk."""
        return self.output.row_bytes + (self.phase.row_bytes if self.phase else 0)

    def has_band(self, band_hz: Interval) -> bool:
        """Return whether all the frequency bins of a band are stored."""
        bin_hz = self.output.axis.step
        low, high = np.clip(band_hz, 0, self.nfft // 2 * bin_hz)
        return bool((self.bins.start - 1) * bin_hz < low and high < self.bins.stop * bin_hz)

    def rows_of(self, pairs: Pairs) -> tuple[Rows, NDArray[np.bool_]]:
        """Return each pair's stored row, or -1, and whether it is stored in the other order."""
        return self.output.rows_of(*pairs, len(self.snapshot.channels))

    def has(self, pairs: Pairs) -> NDArray[np.bool_]:
        """Return for each pair whether it is stored, in either order."""
        return self.rows_of(pairs)[0] >= 0

    def read_cross(self, chunk: int, rows: Rows, bins: range) -> NDArray[Any]:
        """Read some rows of a chunk's complex cross-spectra, as (row, frequency)."""
        values = self._read(self.output, chunk, rows, bins)
        if self.phase:
            phase = self._read(self.phase, chunk, rows, bins)
            cross = np.empty(values.shape, np.result_type(values, np.complex64))
            cross.real = values * np.cos(phase)
            cross.imag = values * np.sin(phase)
            cross[values == 0] = 0  # The phase is NaN where there is no power.
            return cross
        if self.output.name == CROSS:
            rms = self.snapshot.rms(chunk)
            ref, cmp = self.pairs
            return unscale(values, rms[ref[rows]] * rms[cmp[rows]])
        return values

    def read_power(self, chunk: int, bins: range) -> NDArray[np.float64]:
        """Read a chunk's auto-power as (channel, frequency), with NaN for channels not stored."""
        if self.power.name == POWER:
            return self.snapshot.auto_power(chunk)[:, bins.start : bins.stop]
        rows, channels = self._power_rows
        power = np.full((len(self.snapshot.channels), len(bins)), np.nan)
        power[channels] = self._read(self.power, chunk, rows, bins).real
        return power

    @cached_property
    def _power_rows(self) -> tuple[Rows, Indices]:
        return _auto_power_rows(self.power)

    def _read(self, output: Output, chunk: int, rows: Rows, bins: range) -> NDArray[Any]:
        first = bins.start - output.axis.first
        return self.snapshot.read(output, chunk, rows)[:, first : first + len(bins)]


def choose_source(
    snapshot: RunSnapshot,
    pairs: Pairs | None,
    band_hz: Interval | None,
    name: str | None,
    *,
    prefers_summary: bool = False,
    nfft: int | None = None,
) -> CrossSource | None:
    """Return the source that has most of the pairs, or None if the run has no cross-spectra.

    A tie goes to a source that has the whole band. After that it goes to the summary if
    `prefers_summary` is set, and otherwise to the first analysis. With a `name` or an `nfft`, only
    the sources that have it are considered.
    """
    sources = list(all_sources(snapshot))
    names = [source.name for source in sources]
    if name is not None and name not in names:
        remedy = suggest(str(name), [*names, SAMPLES] if snapshot.has_samples else names)
        raise InputError(f"analysis {name!r} has no cross-spectra to average: {remedy}")

    def score(source: CrossSource) -> tuple[int, bool, bool]:
        n_pairs = int(source.has(pairs).sum()) if pairs else 0
        has_band = band_hz is None or source.has_band(band_hz)
        return n_pairs, has_band, prefers_summary and source.name == SUMMARY

    candidates = (
        source for source in sources if name in (None, source.name) and nfft in (None, source.nfft)
    )
    return max(candidates, key=score, default=None)


def all_sources(snapshot: RunSnapshot) -> Iterator[CrossSource]:
    """Yield the sources among the run's analyses, and then the summary."""
    record = snapshot.record

    def of_kind(kind: str) -> list[Output]:
        return [output for output in record.outputs if output.kind == kind]

    candidates: list[tuple[Output, Output | None]]
    candidates = [(output, None) for output in of_kind("cross_spectrum")]
    candidates += [
        (output, phase)
        for output, phase in product(of_kind("cross_power"), of_kind("cross_phase"))
        if (output.ref, output.cmp) == (phase.ref, phase.cmp)
    ]
    summary_power = snapshot.summary.get(POWER)
    for output, phase in candidates:
        powers = [output, *of_kind("auto_power")]
        if summary_power and record.summary_segmenting == record.segmenting:
            powers.insert(0, summary_power)
        channels = np.union1d(*output.row_channels())
        sources = [
            CrossSource(snapshot, output, phase, power)
            for power in powers
            if np.isin(channels, _auto_power_rows(power)[1]).all()
        ]
        widest = max(sources, key=lambda source: len(source.bins), default=None)
        if widest and widest.bins:
            yield widest
    if summary_power and CROSS in snapshot.summary:
        yield CrossSource(snapshot, snapshot.summary[CROSS], None, summary_power)


def _auto_power_rows(output: Output) -> tuple[Rows, Indices]:
    """Return the rows of a result that hold auto-powers, and the channel of each."""
    ref, cmp = output.row_channels()
    rows = np.flatnonzero(ref == cmp) if len(cmp) else np.arange(len(ref))
    return rows, ref[rows]
