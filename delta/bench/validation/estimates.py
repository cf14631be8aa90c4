"""Compares a run's estimates with the planted values, in units of their own error bars."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.bench.hard_runs import hard_run
from delta.bench.validation.modes import planted_lines
from delta.results.run import Run
from delta.sources.kstar.grid import COLUMNS, ROWS, channel_name
from delta.sources.kstar.hard_shots.plasma import HardPlasma, mode_pattern
from delta.sources.kstar.hard_shots.truth import Crash, HardShot
from delta.sources.kstar.simulator import FS, channel_mask

BIN_HZ = FS / 512  # This is the width of a frequency bin with the default `stft`.
MIDDLE_ROW = ROWS // 2 - 1
REF_COLUMNS = (1, 3, 6)  # The reference channels lie in the middle row of these, counted from 0.
PHASE_WINDOW_S = 0.04
PHASE_BINS = 3
MIN_MODE_SHARE = 0.3  # A mode's phase is scored where it has this share of its peak.

N_ELMS = 16
ELM_PERIOD_S = 6e-3
ELM_LAGS_S = (-1e-3, 2e-3)


@dataclass(frozen=True)
class Deviations:
    """Estimates of one quantity minus the truth, over their error bars. NaN is no answer."""

    quantity: str
    sigmas: NDArray[np.float64]

    @classmethod
    def of(cls, quantity: str, difference: Any, error: Any, where: Any = True) -> "Deviations":
        """Return the deviations `where` it is true. A value with no error bar is infinitely off."""
        difference, error, where = np.broadcast_arrays(difference, error, where)
        sigmas = np.divide(difference, error, out=np.full(error.shape, np.inf), where=error > 0)
        return cls(quantity, np.where(np.isnan(difference), np.nan, sigmas)[where])


def estimate_all(run: Run, truth: HardShot) -> Iterator[Deviations]:
    """Yield the deviations of the velocities, phases and correlation lengths of a shot."""
    is_healthy = ~channel_mask(tuple(fault.channel for fault in truth.faults))
    eddies = truth.turbulence
    band_hz = (eddies.hz - 1.5 * eddies.width_hz, eddies.hz + 1.5 * eddies.width_hz)
    questions = {"defaults": (None, None), "flat top and band": (truth.flat_top_s, band_hz)}
    for name, question in questions.items():
        cells = run.velocity_map(*question)
        yield Deviations.of(
            f"velocity, {name}",
            cells["velocity"].values - eddies.velocities,
            cells["velocity_error"].values,
            is_healthy[1:] & is_healthy[:-1],
        )
    for column in REF_COLUMNS:
        if is_healthy[MIDDLE_ROW, column]:
            yield from _turbulence_phases(run, truth, column, is_healthy)
            lengths = run.correlation_length(
                channel_name(MIDDLE_ROW, column), truth.flat_top_s, band_hz
            )
            planted = {"vertical": eddies.vertical_length, "horizontal": eddies.horizontal_length}
            for name, length in planted.items():
                yield Deviations.of(
                    f"correlation length, {name}",
                    lengths[name].values - length,
                    lengths[f"{name}_error"].values,
                )
    yield from _mode_phases(run, truth, is_healthy)


def _turbulence_phases(
    run: Run, truth: HardShot, column: int, is_healthy: NDArray[np.bool_]
) -> Iterator[Deviations]:
    """Yield the phases of the two channels above and the two below a reference, in a few bins.

    Nothing is yielded if a line shares the band, because the true phase is then not the eddies'.
    """
    start_s = np.interp(column, (0, COLUMNS), np.subtract(truth.flat_top_s, (0, PHASE_WINDOW_S)))
    window_s = (float(start_s), float(start_s) + PHASE_WINDOW_S)
    hz = round(truth.turbulence.hz / BIN_HZ) * BIN_HZ
    reach_hz = (PHASE_BINS + 2) * BIN_HZ
    for line in planted_lines(truth):
        course = line.course
        is_present = course.times_s[0] < window_s[1] and window_s[0] < course.times_s[-1]
        if is_present and min(course.hz) - reach_hz < hz < max(course.hz) + reach_hz:
            return
    band_hz = (hz - PHASE_BINS * BIN_HZ / 2, hz + PHASE_BINS * BIN_HZ / 2)
    z = truth.geometry.positions()[1]
    phase = 2 * np.pi * hz * (z - z[MIDDLE_ROW]) / truth.turbulence.velocities
    is_near = np.zeros_like(is_healthy)
    is_near[MIDDLE_ROW + np.array([-2, -1, 1, 2]), column] = True
    image = run.images(channel_name(MIDDLE_ROW, column), window_s, band_hz)
    yield _phase_deviations("phase of turbulence", image, phase, is_near & is_healthy)


def _mode_phases(run: Run, truth: HardShot, is_healthy: NDArray[np.bool_]) -> Iterator[Deviations]:
    """Yield the phases of each lasting mode, against the channel in which it is strongest."""
    for mode in truth.modes:
        if mode.kind not in ("tearing", "kink"):
            continue
        start_s = mode.times_s[0] + mode.rise_s
        window_s = (start_s, min(start_s + PHASE_WINDOW_S, mode.times_s[-1]))
        hz = mode.frequency(window_s)
        pattern = mode_pattern(mode, truth.geometry) * is_healthy
        row, column = divmod(int(np.abs(pattern).argmax()), COLUMNS)
        is_strong = np.abs(pattern) > MIN_MODE_SHARE * np.abs(pattern).max()
        is_strong[row, column] = False
        band_hz = (hz.min() - BIN_HZ, hz.max() + BIN_HZ)
        image = run.images(channel_name(row, column), window_s, band_hz)
        phase = np.angle(pattern[row, column] * pattern.conj())
        yield _phase_deviations("phase of a mode", image, phase, is_strong)


def _phase_deviations(quantity: str, image: Any, phase: Any, where: Any) -> Deviations:
    difference = (image["cross_phase"].values - phase + np.pi) % (2 * np.pi) - np.pi
    return Deviations.of(quantity, difference, image["phase_error"].values, where)


def estimate_mean_elm(truth: HardShot, folder: Path) -> Deviations:
    """Return the deviations of a conditional average, in a shot of its own with this background.

    The error bar includes the spread from one event to the next, so the truth is the mean of the
    population. That is known only here, where the sizes are drawn around a known mean.
    """
    rng = np.random.default_rng([truth.seed, 4])
    edge_r = truth.geometry.flux_coordinates()[0][MIDDLE_ROW, 2]
    mean = Crash("elm", 0.0, r=float(edge_r), recovery_s=ELM_PERIOD_S / 10)
    times_s = 0.025 + ELM_PERIOD_S * (np.arange(N_ELMS) + rng.uniform(-0.1, 0.1, N_ELMS))
    times_s = np.rint(times_s * FS) / FS
    sizes = mean.size * rng.uniform(0.7, 1.3, N_ELMS)
    elms = tuple(
        replace(mean, time_s=time_s, size=size)
        for time_s, size in zip(times_s.tolist(), sizes.tolist(), strict=True)
    )
    shot = replace(truth, n_chunks=7, modes=(), faults=(), ramp_up_s=0.01, ramp_down_s=None)
    with hard_run(replace(shot, crashes=elms), folder, "elms") as run:
        average = run.conditional_average(times_s, ELM_LAGS_S)
    temperature = HardPlasma(replace(shot, crashes=(mean,))).temperature(average["lag"].values)
    expected = temperature / temperature.mean(axis=-1, keepdims=True, dtype=float) - 1
    difference = average["signal"].values - expected.reshape(ROWS * COLUMNS, -1)
    return Deviations.of("conditional average", difference, average["error"].values)
