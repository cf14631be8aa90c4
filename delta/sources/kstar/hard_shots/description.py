"""Puts the truth of a hard shot into words."""

from collections.abc import Iterator
from typing import get_args

from delta.sources.kstar.hard_shots.truth import CrashKind, HardShot

MAX_TIMES = 6  # A longer train of features is shown by its first times.


def describe(truth: HardShot) -> Iterator[tuple[str, str]]:
    """Yield a name and a line of text for each kind of feature that the shot has."""
    yield "flat top", "from {:.3f} to {:.3f} s".format(*truth.flat_top_s)
    for mode in truth.modes:
        if mode.kind in ("tearing", "kink"):
            course = " to ".join(f"{hz / 1e3:.2f}" for hz in dict.fromkeys(mode.hz))
            ending = "until it locks at" if mode.locked_at else "to"
            times = f"from {mode.times_s[0]:.4f} {ending} {mode.times_s[-1]:.4f} s"
            yield f"{mode.kind} mode", f"{course} kHz, {times}"
    for name in ("chirp", "precursor"):
        if starts_s := [mode.times_s[0] for mode in truth.modes if mode.kind == name]:
            yield name, _times(starts_s)
    for kind in get_args(CrashKind):
        if crashes := [crash for crash in truth.crashes if crash.kind == kind]:
            yield kind, _times([crash.time_s for crash in crashes])
    velocities = truth.turbulence.velocities
    yield (
        "turbulence",
        f"{velocities[0]:.0f} m/s in the first column, {velocities[-1]:.0f} in the last",
    )
    if truth.pickup:
        yield "pick-up", ", ".join(f"{line.hz / 1e3:.2f}" for line in truth.pickup) + " kHz"
    if truth.faults:
        yield "bad channels", ", ".join(f"{each.channel} ({each.kind})" for each in truth.faults)


def _times(times_s: list[float]) -> str:
    shown = ", ".join(f"{time_s:.4f}" for time_s in times_s[:MAX_TIMES])
    n_more = len(times_s) - MAX_TIMES
    return f"at {shown} s" + (f", and {n_more} more" if n_more > 0 else "")
