"""Cross-spectra averaged over a time window. Everything else is derived afterwards."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.analysis.signal_info import bins_in_band
from delta.config.section import Interval
from delta.errors import InputError, suggest
from delta.model.channels import Channels, Indices
from delta.model.segments import Segmenting, significance
from delta.results.cross_sources import CrossSource, cross_sources
from delta.results.snapshot import RunSnapshot
from delta.spectral.cross import all_lags
from delta.spectral.signal import Floats
from delta.spectral.stft import sidedness

Pairs = tuple[Indices, Indices]


@dataclass(frozen=True, eq=False)
class Average:
    """Arrays are (pair, frequency). A pair counts only the chunks in which both ends were good."""

    channels: Channels
    ref: Indices
    cmp: Indices
    bins: range
    bin_hz: float
    segmenting: Segmenting
    S: NDArray[Any]
    Sxx: Floats
    Syy: Floats
    segments: NDArray[np.int64]  # by pair, as is the next
    effective: Floats
    attributes: dict[str, Any]

    def within(self, band_hz: Interval | None) -> "Average":
        bins = bins_in_band(self.bins, self.bin_hz, band_hz, "band_hz")
        part = np.s_[:, bins.start - self.bins.start : bins.stop - self.bins.start]
        return replace(self, bins=bins, S=self.S[part], Sxx=self.Sxx[part], Syy=self.Syy[part])

    @property
    def frequency(self) -> Floats:
        return np.array(self.bins) * self.bin_hz

    @cached_property
    def coherence(self) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(np.minimum(np.abs(self.S) / np.sqrt(self.Sxx) / np.sqrt(self.Syy), 1))

    @property
    def phase(self) -> Floats:
        return np.where(np.isnan(self.coherence), np.nan, np.angle(self.S))

    @property
    def significance(self) -> Floats:
        return np.where(self.segments > 0, significance(self.effective), np.nan)

    @property
    def lag(self) -> Floats:
        return np.array(all_lags(self.segmenting.nfft)) / (self.bin_hz * self.segmenting.nfft)

    @property
    def correlation(self) -> Floats:
        """Of the signals' parts within the band."""
        nfft = self.segmenting.nfft
        two_sided = np.zeros((len(self.S), nfft // 2 + 1), complex)
        two_sided[:, self.bins.start : self.bins.stop] = self.S / sidedness(self.bins, nfft) ** 2
        return np.fft.fftshift(np.fft.irfft(two_sided, nfft, norm="forward"), -1) * self.bin_hz

    @property
    def correlation_coefficient(self) -> Floats:
        deviations = np.sqrt(self.Sxx.sum(axis=1)) * np.sqrt(self.Syy.sum(axis=1)) * self.bin_hz
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(self.correlation / deviations[:, None])


def phase_error(coherence: Floats, n_effective: Floats) -> Floats:
    """One standard deviation (Bendat and Piersol), up to that of a phase that is anything."""
    with np.errstate(invalid="ignore", divide="ignore"):
        error = np.sqrt((1 - coherence**2) / (2 * n_effective)) / coherence
    return np.asarray(np.minimum(error, np.pi / np.sqrt(3)))


def choose_source(
    stored: RunSnapshot,
    pairs: Pairs | None,
    band_hz: Interval | None,
    name: str | None,
    *,
    prefers_summary: bool = False,
) -> CrossSource | None:
    """The one with most of the pairs, and then with most of the band."""
    sources = list(cross_sources(stored))
    if name is not None:
        if not (named := [source for source in sources if source.name == name]):
            remedy = suggest(str(name), [source.name for source in sources])
            raise InputError(f"analysis {name!r} has no cross-spectra to average: {remedy}")
        sources = named

    def merit(source: CrossSource) -> tuple[int, bool, bool]:
        n_pairs = int((source.rows_of(*pairs)[0] >= 0).sum()) if pairs else 0
        step, bins = source.output.axis.step, source.bins
        nyquist = stored.record.segmenting_of(source.output).nfft // 2 * step
        low, high = np.clip(band_hz, 0, nyquist) if band_hz else (np.inf, -np.inf)
        has_band = bool((bins.start - 1) * step < low and high < bins.stop * step)
        return n_pairs, has_band, prefers_summary and source.name == "summary"

    return max(sources, key=merit, default=None)


def lacking(what: str, **entry: Any) -> InputError:
    remedy = json.dumps({"kind": "cross_spectrum", **entry})
    return InputError(f"this run has no cross-spectra {what}: add {remedy} to analysis, and run it")


def average(
    source: CrossSource, pairs: Pairs, time_s: Interval | None, band_hz: Interval | None
) -> Average:
    """A pair that the source lacks is NaN."""
    stored, output, (ref, cmp) = source.stored, source.output, pairs
    record, bins = stored.record, bins_in_band(source.bins, output.axis.step, band_hz, "band_hz")
    segmenting, chunks = record.segmenting_of(output), stored.chunks_in(time_s)
    rows, is_swapped = source.rows_of(ref, cmp)
    found = np.flatnonzero(rows >= 0)
    found = found[np.argsort(rows[found], kind="stable")]

    S = np.zeros((len(found), len(bins)), complex)
    Sxx, Syy = np.zeros((2, len(ref), len(bins)))
    segments, effective = np.zeros(len(ref), np.int64), np.zeros(len(ref))

    def add(chunk: int) -> tuple[bytes, int, Floats]:
        count = segmenting.count(record.header.timebase.chunk(chunk).n_samples)
        cross = source.cross(chunk, rows[found], bins)
        is_good = np.isfinite(cross[:, 0])
        np.add(S, cross * np.float64(count), out=S, where=is_good[:, None])
        return is_good.tobytes(), count, source.auto(chunk, bins) * count

    # The good pairs seldom change, and while they do not, powers add up by channel.
    added = map(add, source.each(chunks if len(found) else []))
    for which, alike in groupby(added, key=lambda each: each[0]):
        good, power = found[np.frombuffer(which, bool)], np.zeros((1, 1))
        for _, count, weighted in alike:
            power = power + weighted
            segments[good] += count
            effective[good] += segmenting.effective(count)
        Sxx[good] += power[ref[good]]
        Syy[good] += power[cmp[good]]

    cross = np.zeros(Sxx.shape, complex)
    cross[found] = S
    np.conjugate(cross, out=cross, where=is_swapped[:, None])
    weight = 1 / np.where(segments > 0, segments, np.nan)[:, None]
    attributes = {
        "run": stored.run_id,
        "source": source.name,
        "time_s": stored.span_s(chunks),
        "band_hz": (bins[0] * output.axis.step, bins[-1] * output.axis.step),
    }
    return Average(
        channels=record.header.channels,
        ref=ref,
        cmp=cmp,
        bins=bins,
        bin_hz=output.axis.step,
        segmenting=segmenting,
        S=cross * weight,
        Sxx=Sxx * weight,
        Syy=Syy * weight,
        segments=segments,
        effective=effective,
        attributes=attributes,
    )
