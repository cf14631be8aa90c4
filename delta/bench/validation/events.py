"""Scores a run's list of events against the planted crashes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from delta.bench.validation.verdicts import Verdict, judge
from delta.results.run import Run
from delta.sources.kstar.hard_shots.truth import HardShot

TIME_TOLERANCE_S = 100e-6  # This is measured from the start of the crash.
NEAR_S = 1e-3  # A false alarm this near to a crash is a wrong description of it.


@dataclass(frozen=True)
class Event:
    """A crash, which is planted or listed. Its `inversion_R` is NaN unless it is a sawtooth."""

    kind: str
    time_s: float
    size: float
    inversion_R: float

    def __str__(self) -> str:
        return f"{self.time_s:.5f} s, size {self.size:.2%}"


def listed_events(run: Run) -> list[Event]:
    """Return what the run lists with its default settings."""
    events = run.events()
    columns = (events[name].values.tolist() for name in ("kind", "time", "size", "inversion_R"))
    return [Event(*row) for row in zip(*columns, strict=True)]


def judge_events(truth: HardShot, listed: Sequence[Event]) -> Iterator[Verdict]:
    """Yield a verdict on each planted crash, and on each listed event that matches none."""
    planted = [
        Event(crash.kind, crash.time_s, crash.size, truth.inversion_R(crash))
        for crash in truth.crashes
    ]
    return judge(
        planted, listed, _compare, lambda one, other: abs(one.time_s - other.time_s) < NEAR_S
    )


def _compare(crash: Event, event: Event) -> dict[str, float] | None:
    """Return the errors of a listed event that describes the crash rightly, and else None."""
    error_s = event.time_s - crash.time_s
    has_inversion = np.isfinite(crash.inversion_R)
    if not (
        event.kind == crash.kind
        and abs(error_s) <= TIME_TOLERANCE_S
        and np.isfinite(event.inversion_R) == has_inversion
    ):
        return None
    errors = {"crash time, us": 1e6 * error_s}
    if has_inversion:
        errors["inversion radius, mm"] = 1e3 * (event.inversion_R - crash.inversion_R)
    return errors
