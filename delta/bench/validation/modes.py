"""Scores a run's list of modes against the planted ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from delta.bench.validation.verdicts import Verdict, judge
from delta.results.run import Run
from delta.sources.kstar.hard_shots.truth import HardShot, Mode

# A mode's start and its end may each be off by its rise time and this share of its life.
TIME_SHARE = 0.1
MIN_TIME_TOLERANCE_S = 0.5e-3
# Its frequencies may be off by the greatest of 1 / life, and these shares of its top and its sweep.
FREQUENCY_SHARE = 0.03
SWEEP_SHARE = 0.2
LOCKING_TOLERANCE_S = 0.01
# The mains need not be listed. If they are, then as pick-up below this frequency.
MIN_PICKUP_HZ = 1e3


@dataclass(frozen=True)
class PlantedLine:
    """A ridge in a hard shot's spectrogram: a mode, one of its harmonics, or pick-up."""

    kind: str
    label: str  # This is the label that `run.modes` must give it.
    course: Mode  # Only its times and frequencies matter.

    def __str__(self) -> str:
        course = self.course
        text = _describe(course.times_s[0], course.times_s[-1], course.hz[0], course.hz[-1])
        return text if self.label == "pickup" else f"{text}, peak {course.amplitude:.2%}"

    @property
    def life_s(self) -> float:
        """The time from its start until it vanishes or locks."""
        return self.course.times_s[-1] - self.course.times_s[0]

    @property
    def tolerance_s(self) -> float:
        """The error that is allowed in its start and in its end."""
        return max(MIN_TIME_TOLERANCE_S, self.course.rise_s + TIME_SHARE * self.life_s)

    @property
    def tolerance_hz(self) -> float:
        """The error that is allowed in each end of its range, and along its track."""
        hz = self.course.hz
        return max(1 / self.life_s, FREQUENCY_SHARE * max(hz), SWEEP_SHARE * (max(hz) - min(hz)))


@dataclass(frozen=True)
class ListedMode:
    """A row of `run.modes` with its track. Its `kind` is its label."""

    kind: str
    start_s: float
    end_s: float
    lowest_hz: float
    highest_hz: float
    locked_at: float
    track_s: Sequence[float]
    track_hz: Sequence[float]

    def __str__(self) -> str:
        text = _describe(self.start_s, self.end_s, self.lowest_hz, self.highest_hz)
        return text if np.isnan(self.locked_at) else f"{text}, locked at {self.locked_at:.4f} s"


def _describe(start_s: float, end_s: float, from_hz: float, to_hz: float) -> str:
    return f"{start_s:.4f} to {end_s:.4f} s, {from_hz / 1e3:.2f} to {to_hz / 1e3:.2f} kHz"


def planted_lines(truth: HardShot) -> Iterator[PlantedLine]:
    """Yield every line that `run.modes` should list."""
    for mode in truth.modes:
        yield PlantedLine(mode.kind, "mode", mode)
        for order, share in enumerate(mode.harmonics, start=2):
            hz = tuple(order * each for each in mode.hz)
            harmonic = replace(mode, hz=hz, amplitude=share * mode.amplitude)
            yield PlantedLine("harmonic", "harmonic", harmonic)
    for line in truth.pickup:
        if line.hz >= MIN_PICKUP_HZ:
            yield PlantedLine(
                "pickup", "pickup", Mode("kink", truth.flat_top_s, (line.hz, line.hz))
            )


def listed_modes(run: Run) -> Iterator[ListedMode]:
    """Yield what the run lists with its default settings."""
    modes = run.modes()
    numbers = ("start", "end", "lowest_hz", "highest_hz", "locked_at")
    for index, label in enumerate(modes["label"].values):
        track = run.track(index)
        start_s, end_s, lowest_hz, highest_hz, locked_at = (
            float(modes[name].values[index]) for name in numbers
        )
        points = track["time"].values.tolist(), track["frequency"].values.tolist()
        yield ListedMode(str(label), start_s, end_s, lowest_hz, highest_hz, locked_at, *points)


def judge_modes(truth: HardShot, listed: Sequence[ListedMode]) -> Iterator[Verdict]:
    """Yield a verdict on each planted line, and on each listed mode that matches none."""
    if any(line.hz < MIN_PICKUP_HZ for line in truth.pickup):
        listed = [
            mode for mode in listed if mode.kind != "pickup" or mode.highest_hz >= MIN_PICKUP_HZ
        ]
    return judge(list(planted_lines(truth)), listed, _compare, _touches)


def _compare(line: PlantedLine, mode: ListedMode) -> dict[str, float] | None:
    """Return the errors of a listed mode that describes the line rightly, and else None."""
    if mode.kind != line.label or not _touches(line, mode):
        return None
    course = line.course
    start_error_s = mode.start_s - course.times_s[0]
    end_error_s = mode.end_s - course.times_s[-1]
    # Pick-up outlasts the flat top, and a locked mode is still there.
    if line.label == "pickup":
        start_error_s = max(start_error_s, 0)
    if line.label == "pickup" or course.locked_at:
        end_error_s = min(end_error_s, 0)
    track_error_hz = _track_error_hz(line, mode)
    errors_hz = [mode.lowest_hz - min(course.hz), mode.highest_hz - max(course.hz), track_error_hz]
    if not (
        np.abs([start_error_s, end_error_s]).max() <= line.tolerance_s
        and np.abs(errors_hz).max() <= line.tolerance_hz
    ):
        return None
    errors = {f"{line.kind} frequency, Hz": track_error_hz}
    if course.locked_at is None:
        return errors if np.isnan(mode.locked_at) else None
    if line.label == "harmonic" and np.isnan(mode.locked_at):
        return errors  # It is enough that the fundamental has the locking time.
    error_s = mode.locked_at - course.locked_at
    if line.label == "mode":
        errors["locking time, ms"] = 1e3 * error_s
    return errors if abs(error_s) <= LOCKING_TOLERANCE_S else None


def _touches(line: PlantedLine, mode: ListedMode) -> bool:
    overlaps = mode.start_s < line.course.times_s[-1] and line.course.times_s[0] < mode.end_s
    return overlaps and _track_error_hz(line, mode) <= 3 * line.tolerance_hz


def _track_error_hz(line: PlantedLine, mode: ListedMode) -> float:
    """Return the median distance of a track from the line. It is infinite for an empty track."""
    distances = np.abs(np.asarray(mode.track_hz) - line.course.frequency(mode.track_s))
    distances = distances[np.isfinite(distances)]
    return float(np.median(distances)) if distances.size else np.inf
