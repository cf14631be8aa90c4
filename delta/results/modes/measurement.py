"""Reads a run around one track, to find where the mode is, whether it is pick-up, and its end."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from delta.analysis.summary import CROSS
from delta.model.timebase import Span
from delta.physics import patterns
from delta.physics.beams import slow_beam
from delta.physics.fragments import Footprint
from delta.physics.harmonics import MULTIPLES, Visit, harmonics_of
from delta.physics.locking import Locking, follow_to_lock
from delta.physics.modes import Label, Mode, clearest_channel, describe_mode
from delta.physics.patterns import Pattern
from delta.physics.peaks import Floats, Points
from delta.physics.tracks import smooth
from delta.results.modes.reader import ModeReader
from delta.results.snapshot import unscale

# A pattern is measured at up to this many times of a mode's life, in this many samples at each.
N_VISITS = 4
VISIT_SAMPLES = 8192
# A segment for a pattern holds this many periods if it can, which keeps harmonics off the flanks.
SEGMENT_PERIODS = 16
MIN_SEGMENT = 512
# A mode may have locked if its track ends below this share of its highest frequency.
SLOWED = 0.7
# It is followed from this many periods before the track's end, for up to this many after it.
PERIODS_BEFORE = 6
PERIODS_AFTER = 400
MAX_FOLLOWED_SAMPLES = 1_000_000
# That is done in a sum of this many channels, whose weights are fitted to this many periods.
LOCKING_CHANNELS = 16
PERIODS_FITTED = 40
# The samples are averaged down to this many in a period. The trace must have the second number.
POINTS_IN_A_PERIOD = 48
MIN_POINTS_IN_A_PERIOD = 3
# Pick-up keeps its frequency to this share, beyond the errors.
STEADY = 0.01


class Measured(NamedTuple):
    """A mode, the harmonics that keep its phase, and whether it consists of sudden steps.

    Crashes do, and some harmonics.
    """

    footprint: Footprint
    harmonics: list[Mode]
    is_steps: bool


def measure_mode(reader: ModeReader, stretch: range, points: Points) -> Measured:
    """Return the mode that has a track with these points."""
    track = smooth(points)
    spans = _visits(reader, stretch, points)
    following = locking_span(reader, stretch, points)
    visits, is_steps = [], False
    if reader.has_samples:
        visits = [_visit(reader, span, track) for span in spans]
        length = _segment_length(reader, spans, track)
        amplitudes = np.concatenate(
            [patterns.demodulate(each.signal, each.turns, length) for each in visits], axis=1
        )
        pattern = patterns.pattern_of_amplitudes(amplitudes)
        clearest = clearest_channel(points, pattern)
        verdicts = [patterns.is_made_by_steps(each.signal[clearest], each.turns) for each in visits]
        is_steps = sum(verdicts) > len(verdicts) / 2
        locking = following and _locking_in_samples(
            reader, following, track, clearest, patterns.in_phase_with(amplitudes, clearest)
        )
    else:
        pattern = _pattern_in_summary(reader, spans, track)
        clearest = clearest_channel(points, pattern)
        locking = following and _locking_in_trace(reader, following, track, clearest)
    locking = locking if locking and locking.continues(track) else None
    spread = np.abs(track["frequency"] - np.median(track["frequency"])) - 3 * track["error"]
    is_steady = np.quantile(spread, 0.75) < STEADY * np.median(track["frequency"])
    label: Label = "mode"
    if is_steady and (
        pattern.is_in_phase or _is_there_without_plasma(reader, spans, track, pattern)
    ):
        label = "pickup"
    names = reader.snapshot.channels.names
    mode = describe_mode(points, pattern, locking, names, label, reader.snapshot.span_s(stretch))
    harmonics = []
    if label == "mode" and len(visits) > 1 and not is_steps:
        hz = np.array(MULTIPLES) * mode.frequency
        multiples = np.array(MULTIPLES)[reader.search.is_passed(hz)].tolist()
        harmonics = list(harmonics_of(mode, visits, pattern.prominence, names, multiples))
    return Measured(Footprint.of(mode, points, pattern, names), harmonics, is_steps)


def _visit(reader: ModeReader, span: Span, track: Points) -> Visit:
    middle_s = (span.start_s + span.end_s(reader.fs)) / 2
    return Visit(middle_s, reader.signal(span, reader.all_channels), reader.turns(span, track))


def _visits(reader: ModeReader, stretch: range, points: Points) -> list[Span]:
    """Return a few spans that are spread over a mode's life, each where it is clear."""
    whole = reader.span(stretch)
    half = points["window"] / 4 + points["step"] / 4
    start_s, end_s = points["time"][0] - half[0], points["time"][-1] + half[-1]
    length_s = max(VISIT_SAMPLES / reader.fs, SEGMENT_PERIODS / np.median(points["frequency"]))
    edges = np.linspace(start_s, end_s, int(np.clip((end_s - start_s) / length_s, 1, N_VISITS)) + 1)
    visits = []
    for first_s, last_s in pairwise(edges):
        part = points[(first_s <= points["time"]) & (points["time"] <= last_s)]
        if len(part):
            middle_s = np.average(part["time"], weights=part["step"] * part["amplitude"])
            middle_s = part["time"][np.argmin(np.abs(part["time"] - middle_s))]
            from_s = max(min(middle_s - length_s / 2, last_s - length_s), first_s)
            visits.append(whole.between(from_s, min(from_s + length_s, last_s), reader.fs))
    return visits


def _segment_length(reader: ModeReader, visits: list[Span], track: Points) -> int:
    wanted = max(SEGMENT_PERIODS * reader.fs / np.median(track["frequency"]), MIN_SEGMENT)
    shortest = min(span.n_samples for span in visits)
    return shortest // max(int(shortest / wanted), 1)


def _pattern_in_summary(reader: ModeReader, visits: list[Span], track: Points) -> Pattern:
    snapshot, search = reader.snapshot, reader.search
    lobe = search.segmenting.lobe
    chunks = sorted({chunk for span in visits for chunk in reader.chunks_of(span)})
    spectra = reader.spectra(chunks)
    output = snapshot.summary.get(CROSS)
    pairs = np.array(output.row_channels() if output else [[], []], int)
    powers, crosses = [], []
    for i, chunk in enumerate(chunks):
        hz = np.interp(
            (spectra.start_s[i] + spectra.end_s[i]) / 2, track["time"], track["frequency"]
        )
        centre = round(hz / search.bin_hz)
        bins = range(max(centre - lobe, 1), min(centre + lobe + 1, len(search.power_gain)))
        powers.append(patterns.line_in_spectra(spectra.power[i], bins, lobe))
        if output:
            cross = unscale(snapshot.read(output, chunk), snapshot.rms(chunk)[pairs].prod(axis=0))
            crosses.append(patterns.line_in_spectra(cross, bins, lobe))

    def mean(parts: list[Floats]) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray(
                search.bin_hz * np.nansum(parts, axis=0) / np.isfinite(parts).sum(axis=0)
            )

    n_effective = float(spectra.n_effective.sum()) * lobe
    return patterns.pattern_of_spectra(
        mean(powers), mean(crosses) if output else None, pairs, n_effective
    )


def _is_there_without_plasma(
    reader: ModeReader, visits: list[Span], track: Points, pattern: Pattern
) -> bool:
    """Return whether the channels that show a line have it about as strongly with no plasma."""
    channels = np.flatnonzero(pattern.stands_out)
    chunk = reader.chunk_without_plasma
    if chunk is None or not len(channels) or track["step"].sum() < VISIT_SAMPLES / reader.fs:
        return False
    span = reader.span(range(chunk, chunk + 1))
    span = Span(span.first_sample, min(span.n_samples, 2 * VISIT_SAMPLES), span.start_s)
    channels = np.sort(channels[np.argsort(-pattern.prominence[channels])[:8]])
    gain = reader.gains(reader.chunks_of(visits[0]))[0, channels]
    turns = np.arange(span.n_samples) * np.median(track["frequency"]) / reader.fs
    length = min(_segment_length(reader, visits, track), span.n_samples)
    signal = reader.counts(span, channels) * gain[:, None]
    before = patterns.pattern_of_amplitudes(patterns.demodulate(signal, turns, length))
    is_there = before.stands_out & (before.amplitude > pattern.amplitude[channels] / 2)
    return bool(is_there.mean() > 0.5)


def locking_span(reader: ModeReader, stretch: range, points: Points) -> Span | None:
    """Return the samples in which a mode may lock, or None if it has not slowed by its end."""
    track = smooth(points)
    hz = track["frequency"][-1]
    if hz > SLOWED * np.max(track["frequency"] - 2 * track["error"]):
        return None
    from_s = max(track["time"][-1] - PERIODS_BEFORE / hz, track["time"][0])
    length_s = min(PERIODS_AFTER / hz, MAX_FOLLOWED_SAMPLES / reader.fs)
    return reader.span(stretch).between(from_s, from_s + length_s, reader.fs)


def _locking_in_samples(
    reader: ModeReader, span: Span, track: Points, clearest: int, in_phase: Floats
) -> Locking | None:
    """Follow a mode in a sum of the channels that have the most of it `in_phase` with one."""
    hz = float(np.interp(span.start_s, track["time"], track["frequency"]))
    channels = np.union1d(np.argsort(-np.abs(in_phase))[:LOCKING_CHANNELS], clearest)
    order = np.argsort(channels != clearest, kind="stable")
    signal = reader.signal(span, channels)[order]
    size = max(int(reader.fs / hz / POINTS_IN_A_PERIOD), 1)
    signal = signal[:, : span.n_samples // size * size].reshape(len(signal), -1, size).mean(axis=2)
    fs = reader.fs / size
    summed = slow_beam(signal, in_phase[channels[order]], round(PERIODS_FITTED * fs / hz))
    start_s = span.start_s + (size - 1) / 2 / reader.fs
    return follow_to_lock(summed, fs, start_s, hz, track["frequency"].max())


def _locking_in_trace(
    reader: ModeReader, span: Span, track: Points, channel: int
) -> Locking | None:
    """Follow a mode in the summary's trace, if that has enough points in a period."""
    from scipy.interpolate import CubicSpline

    hz = float(np.interp(span.start_s, track["time"], track["frequency"]))
    time, values = reader.trace(span, channel)
    n_good = int(np.argmin(np.append(np.isfinite(values), False)))
    if n_good < 2 or hz * (time[1] - time[0]) > 1 / MIN_POINTS_IN_A_PERIOD:
        return None
    fs = POINTS_IN_A_PERIOD * hz
    signal = CubicSpline(time[:n_good], values[:n_good])(
        np.arange(time[0], time[n_good - 1], 1 / fs)
    )
    return follow_to_lock(signal, fs, time[0], hz, track["frequency"].max())
