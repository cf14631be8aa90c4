"""Computes the samples of a hard shot, one chunk at a time, and writes its file."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from delta.runtime.progress import ProgressCallback
from delta.sources.kstar.grid import COLUMNS, ROWS
from delta.sources.kstar.hard_shots.geometry import Geometry, Grid
from delta.sources.kstar.hard_shots.truth import Crash, HardShot, Mode
from delta.sources.kstar.hard_shots.turbulence import Eddies, white_noise
from delta.sources.kstar.recorded import VOLTS_PER_COUNT
from delta.sources.kstar.simulator import CHUNK_SIZE, FS, START_S, channel_mask, write_shot

Series = NDArray[np.float64]  # A value for each time.
Term = tuple[Grid, Series]  # A pattern over the channels, and the waveform that multiplies it.

RAIL_COUNTS = 32767
RECOVERIES = 12  # A crash is forgotten after this many times its `recovery_s`.
HEAT_PULSE_WIDTHS = 2.5  # A sawtooth's heat reaches this many times its `width` outwards.


def write_hard_shot(
    path: Path, truth: HardShot, *, shot: int | None = None, report: ProgressCallback | None = None
) -> None:
    """Write a hard shot in KSTAR's layout, with its truth. The arguments are as for `simulate`."""
    # The products are small, so more threads would only spin.
    with threadpool_limits(1):
        write_shot(
            path,
            truth.n_chunks,
            HardPlasma(truth).counts,
            optics=truth.geometry.optics,
            truth=msgspec.json.encode(truth).decode(),
            shot=shot,
            report=report,
        )


class HardPlasma:
    """A hard shot as an ECEI device sees it. Each chunk can be computed alone."""

    def __init__(self, truth: HardShot) -> None:
        self.truth = truth
        self._eddies = Eddies(truth.turbulence, truth.geometry, truth.seed)
        rng = np.random.default_rng([truth.seed, 0])
        self.level_v = rng.uniform(0.8, 1.8, (ROWS, COLUMNS))
        self.offset_v = rng.uniform(-0.8, 0.2, (ROWS, COLUMNS))
        self._couplings = rng.uniform(-1, 1, (len(truth.pickup), ROWS, COLUMNS))
        for fault in truth.faults:
            cell = channel_mask((fault.channel,))
            if fault.kind == "dead":
                self.level_v[cell] = 0
            elif fault.kind == "polarity":
                self.level_v[cell] *= -1
            elif fault.kind == "clipped":
                top_v = RAIL_COUNTS * VOLTS_PER_COUNT - fault.headroom_v
                self.offset_v[cell] = top_v - self.level_v[cell]

    def counts(self, index: int) -> NDArray[np.int16]:
        """Return one chunk as the digitiser records it, with the shape (row, column, time)."""
        t = START_S + (index * CHUNK_SIZE + np.arange(CHUNK_SIZE)) / FS
        rng = np.random.default_rng([self.truth.seed, 1, index])
        total = white_noise(rng, (ROWS, COLUMNS, CHUNK_SIZE))
        total *= self.truth.noise_v / VOLTS_PER_COUNT
        total += _sum_of([(volts / VOLTS_PER_COUNT, wave) for volts, wave in self._electronics(t)])
        if index > 0:
            total += self._signal_counts(index, t)
        counts = np.rint(total, out=total).clip(-RAIL_COUNTS - 1, RAIL_COUNTS, out=total)
        stuck = tuple(fault.channel for fault in self.truth.faults if fault.kind == "stuck")
        counts[channel_mask(stuck)] = RAIL_COUNTS
        return counts.astype(np.int16)

    def temperature(self, t: Series) -> NDArray[np.float32]:
        """Return the temperature without turbulence or ramps, as (row, column, time).

        It is 1 where no mode or crash disturbs it. The times must rise.
        """
        geometry = self.truth.geometry
        terms = [(np.ones((ROWS, COLUMNS)), np.ones_like(t))]
        for mode in self.truth.modes:
            if mode.times_s[0] < t[-1] and (t[0] < mode.times_s[-1] or mode.locked_at):
                terms += _mode_terms(mode, geometry, t)
        for crash in self.truth.crashes:
            memory_s = crash.recovery_s * (1 if crash.kind == "sawtooth" else RECOVERIES)
            if t[0] - crash.length_s - memory_s < crash.time_s < t[-1]:
                terms.append((_crash_pattern(crash, geometry), _crash_waveform(crash, t)))
        return _sum_of(terms)

    def _electronics(self, t: Series) -> Iterator[Term]:
        """Yield the offsets and the pick-up, in volts."""
        yield self.offset_v, np.ones_like(t)
        for line, coupling in zip(self.truth.pickup, self._couplings, strict=True):
            yield line.volts * (1 + line.spread * coupling), np.sin(2 * np.pi * line.hz * t)

    def _signal_counts(self, index: int, t: Series) -> NDArray[np.float32]:
        """Return what the plasma adds to one chunk."""
        signal = self.temperature(t)
        signal += self._eddies.chunk(index)
        signal *= (self.level_v / VOLTS_PER_COUNT).astype("f4")[..., None]
        ramp = _smooth_step(t / self.truth.ramp_up_s)
        if self.truth.ramp_down_s:
            from_s, to_s = self.truth.ramp_down_s
            ramp *= _smooth_step((to_s - t) / (to_s - from_s))
        if ramp.min() < 1:
            signal *= ramp.astype("f4")
        for fault in self.truth.faults:
            if fault.kind == "dies":
                signal[channel_mask((fault.channel,))] *= t < fault.time_s
        return signal


def _sum_of(terms: list[Term]) -> NDArray[np.float32]:
    """Return the sum of each pattern times its waveform, as (row, column, time)."""
    patterns, waveforms = (np.array(each, np.float32) for each in zip(*terms, strict=True))
    return np.tensordot(patterns, waveforms, (0, 0))


def _smooth_step(x: Series) -> Series:
    """Return 0 below x = 0 and 1 above x = 1, with half a cosine between."""
    return np.sin(np.pi / 2 * x.clip(0, 1)) ** 2


def mode_pattern(mode: Mode, geometry: Geometry, harmonic: int = 1) -> NDArray[np.complex128]:
    """Return a harmonic's complex amplitude in each channel. Its angle falls where it lags."""
    r, theta = geometry.flux_coordinates()
    x = (r - mode.r) / mode.width
    # An island flattens the profile, so its odd harmonics change sign across it.
    is_odd = mode.kind == "tearing" and harmonic % 2
    profile = x * np.exp((1 - x**2) / 2) if is_odd else np.exp(-(x**2))
    if mode.height:
        profile *= np.exp(-(((geometry.positions()[1] - mode.z) / mode.height) ** 2))
    peak = mode.amplitude * (1, *mode.harmonics)[harmonic - 1]
    return np.asarray(peak * profile * np.exp(-1j * harmonic * mode.m * theta))


def _mode_terms(mode: Mode, geometry: Geometry, t: Series) -> Iterator[Term]:
    """Yield the cosine and the sine part of each of a mode's harmonics."""
    times_s = np.array(mode.times_s)
    hz = np.array(mode.hz)
    envelope = _smooth_step((t - times_s[0]) / mode.rise_s)
    if mode.locked_at is None:
        envelope *= _smooth_step((times_s[-1] - t) / mode.rise_s)
    t = t.clip(times_s[0], times_s[-1])
    if mode.growth_s:
        envelope *= np.exp((t - times_s[-1]) / mode.growth_s)
    # The frequency is linear between its given times, so the trapezoidal rule is exact.
    turns_before = np.append(0, np.cumsum(np.diff(times_s) * (hz[1:] + hz[:-1]) / 2))
    last = np.searchsorted(times_s, t, side="right") - 1
    turns = turns_before[last] + (t - times_s[last]) * (hz[last] + mode.frequency(t)) / 2
    for harmonic in range(1, len(mode.harmonics) + 2):
        pattern = mode_pattern(mode, geometry, harmonic)
        phase = harmonic * (2 * np.pi * turns + mode.phase)
        yield pattern.real, envelope * np.cos(phase)
        yield -pattern.imag, envelope * np.sin(phase)


def _crash_pattern(crash: Crash, geometry: Geometry) -> Grid:
    """Return the change of temperature in each channel at the end of a crash."""
    x = (geometry.flux_coordinates()[0] - crash.r) / crash.width
    shapes = {
        "sawtooth": np.tanh(x) * np.exp(-((x.clip(0) / HEAT_PULSE_WIDTHS) ** 2)),
        "elm": -_smooth_step(x / 2),
        "crash": -0.8 + 0.2 * np.tanh(x),
    }
    return np.asarray(crash.size * shapes[crash.kind])


def _crash_waveform(crash: Crash, t: Series) -> Series:
    """Return the share of a crash's change that is present at these times."""
    fall = ((t - crash.time_s) / crash.length_s).clip(0, 1)
    recoveries = (t - crash.time_s - crash.length_s).clip(0) / crash.recovery_s
    left = (1 - recoveries).clip(0) if crash.kind == "sawtooth" else np.exp(-recoveries)
    return np.asarray(fall * left)
