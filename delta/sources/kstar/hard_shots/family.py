"""Draws a hard shot at random. The ranges here define the family on which Delta is scored."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

import numpy as np

from delta.errors import InputError
from delta.sources.kstar.grid import COLUMNS, ROWS, channel_name
from delta.sources.kstar.hard_shots.geometry import Geometry
from delta.sources.kstar.hard_shots.truth import (
    Crash,
    Fault,
    FaultKind,
    HardShot,
    Mode,
    Pickup,
    Turbulence,
)
from delta.sources.kstar.simulator import CHUNK_SIZE, FS

DEFAULT_CHUNKS = 20
MIN_CHUNKS = 10
QUIET_EVERY = 4  # The last of every four seeds gives a quiet shot.

CHUNK_S = CHUNK_SIZE / FS
# Features that are closer than these would be one feature, even to a perfect observer.
CRASH_SPACING_S = 3e-3
LINE_SPACING_HZ = 1.5e3


def draw_shot(seed: int, n_chunks: int = DEFAULT_CHUNKS) -> HardShot:
    """Return the member of the family that has this seed and length."""
    if n_chunks < MIN_CHUNKS:
        raise InputError(f"a hard shot needs room for its features: give it {MIN_CHUNKS} chunks")
    return _Draw(seed, n_chunks).shot()


class _Draw:
    """The random choices that make one shot."""

    def __init__(self, seed: int, n_chunks: int) -> None:
        self.rng = np.random.default_rng([seed, 3])
        end_s = HardShot(n_chunks).end_s
        fall_s = end_s - self.uniform(0.03, 0.05)
        self.quiet = HardShot(
            n_chunks,
            seed,
            turbulence=self.turbulence(),
            noise_v=self.log_uniform(0.004, 0.025),
            ramp_up_s=self.uniform(0.008, 0.04),
            ramp_down_s=(fall_s, fall_s + self.uniform(0.01, 0.03)) if self.chance(0.35) else None,
            geometry=Geometry(
                self.uniform(78, 82), self.uniform(1.77, 1.83), self.uniform(1.4, 1.9)
            ),
        )
        self.first_s = self.quiet.flat_top_s[0] + 0.005
        self.last_s = self.quiet.flat_top_s[1] - 0.005
        self.column_r = self.quiet.geometry.flux_coordinates()[0][ROWS // 2]

    def shot(self) -> HardShot:
        if self.quiet.seed % QUIET_EVERY == QUIET_EVERY - 1:
            return replace(self.quiet, pickup=tuple(self.pickup([])))
        modes: list[Mode] = []
        crashes: list[Crash] = []
        while not modes and not crashes:
            modes += [self.tearing_mode()] if self.chance(0.75) else []
            modes += [self.kink(modes)] if self.chance(0.35) else []
            modes += self.chirps() if self.chance(0.6) else []
            crashes += self.sawteeth() if self.chance(0.6) else []
            crashes += self.apart(self.elms(), crashes) if self.chance(0.6) else []
            crashes += self.apart(self.plain_crashes(), crashes) if self.chance(0.4) else []
        if self.chance(0.6):
            modes += self.precursors([crash for crash in crashes if crash.kind == "elm"])
        return replace(
            self.quiet,
            modes=tuple(sorted(modes, key=lambda mode: mode.times_s)),
            crashes=tuple(sorted(crashes, key=lambda crash: crash.time_s)),
            pickup=tuple(self.pickup(modes)),
            faults=tuple(self.faults()),
        )

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return low * float((high / low) ** self.rng.random())

    def sign(self) -> int:
        return 1 if self.chance(0.5) else -1

    def surface(self, outer_column: float, inner_column: float) -> float:
        """Return a surface between two columns, which count from 1."""
        column = self.uniform(outer_column, inner_column)
        return float(np.interp(column - 1, np.arange(COLUMNS), self.column_r))

    def moment(self, low: float, high: float) -> float:
        """Return a time between two shares of the flat top."""
        return self.first_s + self.uniform(low, high) * (self.last_s - self.first_s)

    def maybe_on_edge(self, time_s: float, length_s: float) -> float:
        """Return a feature's start, sometimes moved so that a chunk's edge falls within it."""
        moved_s = round(time_s / CHUNK_S) * CHUNK_S - self.uniform(0, length_s)
        has_room = self.first_s < moved_s < self.last_s - length_s
        return moved_s if has_room and self.chance(0.15) else time_s

    def times(self, period_s: float, jitter: float, length_s: float) -> list[float]:
        """Return the times of a train of crashes, which covers at least half of the flat top."""
        times_s: list[float] = []
        time_s, last_s = self.moment(0, 0.25), self.moment(0.75, 1)
        while time_s < last_s:
            moved_s = self.maybe_on_edge(time_s, length_s)
            if not times_s or moved_s - times_s[-1] > period_s / 3:
                times_s.append(moved_s)
            time_s += period_s * self.uniform(1 - jitter, 1 + jitter)
        return times_s

    def free_frequency(self, low_hz: float, high_hz: float, modes: list[Mode]) -> float:
        """Return a frequency at which no lasting mode dwells, although one may pass through it."""
        taken = [
            harmonic * hz
            for mode in modes
            for harmonic in range(1, len(mode.harmonics) + 2)
            for hz in mode.hz
            if mode.kind in ("tearing", "kink")
        ]
        while True:
            hz = self.log_uniform(low_hz, high_hz)
            if all(abs(hz - other) > LINE_SPACING_HZ for other in taken):
                return hz

    def turbulence(self) -> Turbulence:
        fastest = self.sign() * self.uniform(4e3, 15e3)
        velocities = np.linspace(fastest * self.uniform(-0.8, 0.7), fastest, COLUMNS)[
            :: self.sign()
        ]
        velocities = np.copysign(np.abs(velocities).clip(1.2e3), velocities)
        hz = self.uniform(35e3, 90e3)
        return Turbulence(
            rms=self.log_uniform(0.005, 0.02),
            hz=hz,
            width_hz=hz * self.uniform(0.2, 0.45),
            velocities=tuple(velocities.tolist()),
            vertical_length=self.uniform(0.03, 0.08),
            horizontal_length=self.uniform(0.02, 0.05),
            falloff=1.0 if self.chance(0.5) else 2.0,
        )

    def tearing_mode(self) -> Mode:
        hz = self.log_uniform(2e3, 20e3)
        start_s = self.moment(0, 0.35)
        middle_s = self.moment(0.45, 0.6)
        end_s = self.moment(0.75, 0.95)
        drifted_hz = hz * self.uniform(1.1, 1.5) ** self.sign()
        locks = (start_s, middle_s, end_s), (hz, hz * self.uniform(0.85, 1), 0.0)
        stays = (start_s, self.quiet.flat_top_s[1]), (hz, hz)
        drifts = (start_s, middle_s, self.quiet.flat_top_s[1]), (hz, drifted_hz, drifted_hz)
        vanishes = (start_s, end_s), (hz, drifted_hz if self.chance(0.5) else hz)
        times_s, frequencies = (locks, locks, stays, drifts, vanishes)[self.rng.integers(5)]
        second = self.uniform(0.15, 0.35)
        return Mode(
            "tearing",
            times_s,
            frequencies,
            amplitude=self.log_uniform(0.01, 0.06),
            r=self.surface(3, 6),
            width=self.uniform(0.015, 0.03),
            m=self.sign() * int(self.rng.integers(2, 5)),
            harmonics=(second, second / 2)[: self.rng.integers(3)],
            rise_s=self.uniform(0.002, 0.012),
            phase=self.uniform(0, 2 * np.pi),
        )

    def kink(self, others: list[Mode]) -> Mode:
        hz = self.free_frequency(10e3, 180e3, others)
        return Mode(
            "kink",
            (self.moment(0, 0.4), self.moment(0.6, 1)),
            (hz, hz * self.uniform(0.95, 1.05)),
            amplitude=self.log_uniform(0.005, 0.03),
            r=self.surface(1, 8),
            width=self.uniform(0.025, 0.06),
            m=self.sign() * int(self.rng.integers(1, 13)),
            rise_s=self.uniform(0.001, 0.005),
            phase=self.uniform(0, 2 * np.pi),
        )

    def chirps(self) -> Iterator[Mode]:
        count = 1 + self.rng.poisson(4 * (self.last_s - self.first_s))
        for slot in range(count):
            length_s = self.log_uniform(0.6e-3, 6e-3)
            start_s = self.moment(slot / count, (slot + 0.7) / count)
            start_s = self.maybe_on_edge(start_s, length_s)
            high_hz = self.uniform(50e3, 200e3)
            yield Mode(
                "chirp",
                (start_s, start_s + length_s),
                (high_hz, high_hz * self.uniform(0.55, 0.85))[:: self.sign()],
                amplitude=self.log_uniform(0.015, 0.05),
                r=self.surface(2, 7),
                width=self.uniform(0.025, 0.05),
                m=self.sign() * int(self.rng.integers(3, 15)),
                z=self.uniform(-0.13, 0.13),
                height=self.uniform(0.06, 0.15),
                phase=self.uniform(0, 2 * np.pi),
            )

    def sawteeth(self) -> Iterator[Crash]:
        period_s = self.log_uniform(0.01, 0.07)
        length_s = self.log_uniform(40e-6, 250e-6)
        size = self.log_uniform(0.03, 0.15)
        r = self.surface(4, 7)
        width = self.uniform(0.012, 0.03)
        times_s = self.times(period_s, 0.15, length_s)
        for time_s, next_s in zip(times_s, [*times_s[1:], times_s[-1] + period_s], strict=True):
            yield Crash(
                "sawtooth",
                time_s,
                size=size * self.uniform(0.8, 1.2),
                r=r + self.uniform(-0.003, 0.003),
                length_s=length_s,
                recovery_s=next_s - time_s - length_s,
                width=width,
            )

    def elms(self) -> Iterator[Crash]:
        period_s = self.log_uniform(0.012, 0.06)
        length_s = self.log_uniform(80e-6, 300e-6)
        size = self.log_uniform(0.05, 0.25)
        r = self.surface(2.5, 4)
        recovery_s = period_s * self.uniform(0.08, 0.25)
        for time_s in self.times(period_s, 0.5, length_s):
            yield Crash("elm", time_s, size * self.uniform(0.7, 1.3), r, length_s, recovery_s)

    def plain_crashes(self) -> Iterator[Crash]:
        for _ in range(1 + self.rng.poisson(2 * (self.last_s - self.first_s))):
            length_s = self.log_uniform(60e-6, 300e-6)
            yield Crash(
                "crash",
                self.maybe_on_edge(self.moment(0, 1), length_s),
                size=self.log_uniform(0.03, 0.2),
                r=self.surface(2, 7),
                length_s=length_s,
                recovery_s=self.uniform(0.004, 0.015),
                width=self.uniform(0.03, 0.08),
            )

    @staticmethod
    def apart(crashes: Iterator[Crash], others: list[Crash]) -> list[Crash]:
        """Return the crashes that keep their distance from the others and from each other."""
        kept: list[Crash] = []
        for crash in crashes:
            if all(abs(crash.time_s - each.time_s) > CRASH_SPACING_S for each in others + kept):
                kept.append(crash)
        return kept

    def precursors(self, elms: list[Crash]) -> Iterator[Mode]:
        typical_hz = self.uniform(15e3, 60e3)
        amplitude = self.log_uniform(0.02, 0.05)
        m = self.sign() * int(self.rng.integers(15, 40))
        for elm in elms:
            if self.chance(0.85):
                hz = typical_hz * self.uniform(0.95, 1.05)
                length_s = self.uniform(0.7e-3, 2e-3)
                yield Mode(
                    "precursor",
                    (elm.time_s - length_s, elm.time_s),
                    (hz, hz),
                    amplitude=amplitude * self.uniform(0.8, 1.2),
                    r=elm.r + 2 * elm.width,
                    m=m,
                    rise_s=50e-6,
                    growth_s=length_s,
                    phase=self.uniform(0, 2 * np.pi),
                )

    def pickup(self, modes: list[Mode]) -> Iterator[Pickup]:
        if self.chance(0.5):
            yield Pickup(60.0, self.log_uniform(0.003, 0.015))
        # The two bands keep the lines apart.
        for low_hz, high_hz in ((5e3, 60e3), (65e3, 230e3)):
            if self.chance(0.4):
                hz = self.free_frequency(low_hz, high_hz, modes)
                yield Pickup(hz, self.log_uniform(0.003, 0.02), self.uniform(0, 0.5))

    def faults(self) -> Iterator[Fault]:
        kinds = [kind for kind in get_args(FaultKind) for _ in range(self.rng.integers(3))]
        cells = self.rng.choice(ROWS * COLUMNS, len(kinds), replace=False)
        for kind, cell in zip(kinds, cells, strict=True):
            yield Fault(
                kind,
                channel_name(*divmod(int(cell), COLUMNS)),
                time_s=self.moment(0.1, 0.9) if kind == "dies" else 0.0,
                headroom_v=self.uniform(-0.005, 0.01) if kind == "clipped" else 0.0,
            )
