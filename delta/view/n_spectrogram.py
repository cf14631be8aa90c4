"""The view of the toroidal mode number against time and frequency, from a run of coils."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from delta.config.section import Interval
from delta.errors import InputError
from delta.physics.toroidal_number import NO_ANGLES
from delta.results.mode_numbers import measure_pattern, toroidal_lines
from delta.results.samples.question import Question
from delta.results.shot_runs import name_of
from delta.view.context import ViewContext, spread_evenly
from delta.view.other_runs import context_of
from delta.view.panels import (
    BLACK,
    FREQUENCY_LABEL,
    GREY,
    PALETTE,
    TIME_LABEL,
    Curve,
    Layer,
    Panel,
    format_duration,
    in_khz,
)

MIN_COLUMNS = 25
MAX_COLUMNS = 120
# A column is this many times nfft long, which is enough to tell a coherent line from noise.
LENGTH_IN_NFFT = 5
MIN_NFFT = 32
MAX_NFFT = 2048
N_WINDOWS_FOR_REFERENCE = 12


def n_spectrogram(context: ViewContext) -> Panel:
    """Mark each spectral line at each time at which the coils agree on its n, in n's colour.

    The coils are the run's own channels, or else those of another run of the shot.
    """
    coils = context.coils
    if coils is None:
        raise InputError(NO_ANGLES)
    coils.require_samples()
    theirs = context_of(coils, context)
    band_hz = context.options.band_hz
    suited = 2 ** (theirs.longest_stretch // (LENGTH_IN_NFFT * MIN_COLUMNS)).bit_length() // 2
    nfft = context.options.nfft or int(np.clip(suited, MIN_NFFT, MAX_NFFT))
    length_s = LENGTH_IN_NFFT * nfft / theirs.fs
    windows = _columns(theirs, length_s)
    some = spread_evenly(windows, N_WINDOWS_FOR_REFERENCE)
    question = Question.of(coils, some, None, {"nfft": nfft})
    ref = measure_pattern(question).ref

    points: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for window in windows:
        for hz, n in toroidal_lines(replace(question, windows_s=[window]), ref):
            if band_hz is None or band_hz[0] <= hz <= band_hz[1]:
                points[n].append((float(np.mean(window)), hz / 1e3))
    layers: list[Layer] = [_markers(n, points[n]) for n in sorted(points)]
    return Panel(
        title="Toroidal mode number",
        subtitle=f"from {name_of(coils)}, nfft {nfft}, {len(windows)} windows of "
        + format_duration(length_s),
        x_label=TIME_LABEL,
        y_label=FREQUENCY_LABEL,
        layers=layers,
        x_range=context.time_range,
        y_range=in_khz(band_hz or (0, _top_hz(points, theirs.nyquist_hz))),
        shape="wide",
    )


def _columns(context: ViewContext, length_s: float) -> list[Interval]:
    """Return windows of a length that are spread over the stored samples, and do not overlap."""
    starts = [
        span.start_s + step * length_s
        for span in context.window.spans
        for step in range(int(span.n_samples / context.recorded_fs / length_s))
    ]
    if not starts:
        raise InputError(
            f"n needs a window of {format_duration(length_s)}: zoom out, or lower nfft"
        )
    return [(start, start + length_s) for start in spread_evenly(starts, MAX_COLUMNS)]


def _markers(n: int, points: list[tuple[float, float]]) -> Curve:
    colours = (BLACK, *PALETTE)
    colour = colours[abs(n)] if abs(n) < len(colours) else GREY
    time_s, khz = np.transpose(points)
    return Curve(time_s, khz, f"n = {n}", colour, "triangle" if n < 0 else "square")


def _top_hz(points: dict[int, list[tuple[float, float]]], nyquist_hz: float) -> float:
    highest_khz = max((khz for each in points.values() for _, khz in each), default=np.inf)
    return min(2e3 * highest_khz, nyquist_hz) or nyquist_hz
