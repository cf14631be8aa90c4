"""Tells a sawtooth from an ELM by where the level falls and where it rises.

A sawtooth flattens the core, so the level falls inside an inversion and rises outside it. An ELM
lowers the edge and leaves the core alone. Here the edge is the outer end of the view, and
`_outwards` decides which end that is. With an equilibrium, `by_flux` has the last word.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from delta.physics.events.candidates import FEW_CHANNELS
from delta.physics.events.crashes import MIN_FALL_SIGMAS, Crash
from delta.physics.events.event_list import Kind
from delta.physics.events.inversion import Changes, Profile, inversion_radius, midplane_profile
from delta.spectral.signal import Floats, Mask

# A change counts as a fall or a rise if it is significant, and this share of the deepest fall.
MIN_SHARE = 0.05
# An ELM at the very time of a sawtooth must be this share of its depth.
MIN_ELM_PER_SAWTOOTH = 0.3
# The edge starts at this share of the minor radius, and no sawtooth inverts beyond the second.
EDGE_FROM = 0.6
MAX_INVERSION = 0.76
# The magnetic axis may be this share of the minor radius from the nominal major radius.
AXIS_WITHIN = 0.2
# Levels tell where the core is if those at one end of the view are this many times the other's.
MIN_LEVEL_RATIO = 2.0
# The edge has less than this share of the core's temperature.
MAX_EDGE_LEVEL = 0.25

Side = Literal["end", "rise", "quiet"]


class Machine(NamedTuple):
    """A tokamak's nominal major and minor radius, in m."""

    major_radius: float
    minor_radius: float


class Classified(NamedTuple):
    """An event: its kind, its inversion radius in m, and the part of a crash that belongs to it."""

    kind: Kind
    inversion_R: float | None
    crash: Crash


def classify(crash: Crash, positions: Floats, machine: Machine | None) -> list[Classified]:
    """Return the event that a crash is, or two if it is a sawtooth and an ELM at once.

    Parameters
    ----------
    crash
        Each channel's change of level.
    positions
        Each channel's R and z in m, as (2, channel), with NaN for unknown ones.
    machine
        The size of the tokamak, if it is known.
    """
    unknown = [Classified("crash", None, crash)]
    changes = _placed_changes(crash, positions)
    if changes is None:
        return unknown
    view = _View(changes, midplane_profile(changes), machine)
    falls = view.falls()
    # Of two falls with a rise between them, the inner one is the sawtooth's.
    inverted = [fall for fall in falls if view.is_sawtooth(fall)]
    core = min(inverted, key=view.distance_outwards, default=None)
    if core is None:
        if falls and view.is_elm(min(falls, key=view.depth)):
            return [Classified("elm", None, crash)]
        return [Classified("sawtooth", None, crash)] if view.inverts_vertically() else unknown

    radius = inversion_radius(changes, view.profile, *view.inversion(core))
    for edge in falls:
        if edge != core and view.is_elm(edge, beside=core):
            rise_R = view.profile.R[view.inversion(core)[1]]
            is_nearer = abs(positions[0] - view.centre(edge)) < abs(view.centre(edge) - rise_R)
            is_elm = is_nearer & (crash.change < 0)
            return [
                Classified("sawtooth", radius, _only(crash, ~is_nearer)),
                Classified("elm", None, _only(crash, is_elm)),
            ]
    return [Classified("sawtooth", radius, crash)]


def _only(crash: Crash, channels: Mask) -> Crash:
    return replace(crash, change=np.where(channels, crash.change, np.nan))


def _placed_changes(crash: Crash, positions: Floats) -> Changes | None:
    """Return the changes of the channels that have positions, or None if no such channel falls.

    They are relative to the levels if those are positive, so that the channels' gains cancel.
    """
    R, z = np.where(np.isfinite(positions).any(axis=1, keepdims=True), positions, 0)
    is_used = np.isfinite(crash.change + R + z) & np.isfinite(positions).any(axis=0)
    has_level = is_used & (crash.level > np.maximum(-crash.change, MIN_FALL_SIGMAS * crash.error))
    level = np.ones(len(R))
    if has_level.sum() > 0.75 * is_used.sum():
        is_used, level = has_level, crash.level
    if not np.any(is_used & (crash.change < -MIN_FALL_SIGMAS * crash.error)):
        return None
    change, error, level = crash.change[is_used], crash.error[is_used], level[is_used]
    return Changes(R[is_used], z[is_used], change / level, error / level, level)


class _Fall(NamedTuple):
    """A stretch of the midplane profile that falls: its first and last point, in the order of R."""

    first: int
    last: int


@dataclass
class _View:
    """One crash as the channels see it. A direction is 1 towards larger R, and -1 the other way."""

    changes: Changes
    profile: Profile
    machine: Machine | None

    def __post_init__(self) -> None:
        self._signs = _signs(self.profile.change, self.profile.error)

    def falls(self) -> list[_Fall]:
        """Return the stretches that fall."""
        falls: list[_Fall] = []
        for point in np.flatnonzero(self._signs < 0).tolist():
            if falls and self._are_joined(falls[-1].last, point):
                falls[-1] = _Fall(falls[-1].first, point)
            else:
                falls.append(_Fall(point, point))
        least = 2 if len(self.changes.R) > FEW_CHANNELS else 1
        return [each for each in falls if self.profile.n_channels[_points(each)].sum() >= least]

    def depth(self, fall: _Fall) -> float:
        """Return the most negative change in a stretch."""
        return float(self.profile.change[_points(fall)].min())

    def centre(self, fall: _Fall) -> float:
        """Return the R of the middle of a stretch, in m."""
        return float(self.profile.R[[fall.first, fall.last]].mean())

    def distance_outwards(self, fall: _Fall) -> float:
        """Return a number that grows from the core to the edge."""
        if self.machine:
            return abs(self.centre(fall) - self.machine.major_radius)
        return self.centre(fall) * (self._outwards(fall) or 1)

    def is_sawtooth(self, fall: _Fall) -> bool:
        """Return whether a fall reaches from the core to an inversion."""
        sides = {direction: self._beside(fall, direction) for direction in (1, -1)}
        if "rise" not in sides.values() or "quiet" in sides.values():
            return False
        if (
            "end" in sides.values()
            and self._is_known(fall)
            and sides[self._outwards(fall)] == "end"
        ):
            return False
        return not self._is_at_edge(self.inversion(fall)[0], MAX_INVERSION)

    def inversion(self, fall: _Fall) -> tuple[int, int]:
        """Return the last point that falls and the first that rises, outboard if there are two."""
        direction = 1 if self._beside(fall, 1) == "rise" else -1
        beyond = self._beyond(fall, direction)
        return int(beyond[0]) - direction, int(beyond[self._signs[beyond] > 0][0])

    def is_elm(self, fall: _Fall, beside: _Fall | None = None) -> bool:
        """Return whether a fall is at the edge, and spares what lies further in.

        `beside` is the fall of a sawtooth at the same time, which shows where the core is.
        """
        outwards = self._outwards(fall) or 1
        if beside:
            outwards = 1 if fall.first > beside.last else -1
            is_slight = self.depth(fall) > MIN_ELM_PER_SAWTOOTH * self.depth(beside)
            if is_slight or self._beside(fall, outwards) != "end":
                return False
        R, change = self.profile.R, self.profile.change
        deepest = fall.first + int(change[_points(fall)].argmin())
        if self.machine and not self._is_at_edge(deepest, EDGE_FROM):
            return False
        inner_end, outer_end = (0, -1)[::outwards]
        if self._beside(fall, -outwards) == "end":
            third = abs(R - R[inner_end]) <= np.ptp(R) / 3
            if change[third].mean() < self.depth(fall) / 3:
                return False
        if self._is_at_edge(deepest, MAX_INVERSION):
            return True
        # The scrape-off layer, outside an ELM, may rise.
        is_outermost = self._beside(fall, outwards) != "quiet"
        return bool(is_outermost and abs(R[deepest] - R[outer_end]) <= np.ptp(R) / 2)

    def inverts_vertically(self) -> bool:
        """Return whether the level falls about the midplane, and rises above or below that."""
        changes = self.changes
        signs = _signs(changes.change, changes.error)
        height = abs(changes.z)
        if min(np.sum(signs > 0), np.sum(signs < 0)) < 2 or (self._signs > 0).any():
            return False
        return bool(height[signs > 0].min() > np.median(height[signs < 0]))

    def _are_joined(self, one: int, other: int) -> bool:
        """Return whether no point between two rises, and all but one seem to fall."""
        between = slice(one + 1, other)
        is_level = self.profile.change[between] > -self.profile.error[between]
        is_level |= self.profile.change[between] > MIN_SHARE * self.profile.change[one]
        return bool(is_level.sum() <= 1 and not np.any(self._signs[between] > 0))

    def _beyond(self, fall: _Fall, direction: int) -> np.ndarray:
        """Return the points on one side of a stretch, the nearest first."""
        points = np.arange(len(self._signs))
        return points[fall.last + 1 :] if direction > 0 else points[: fall.first][::-1]

    def _beside(self, fall: _Fall, direction: int) -> Side:
        """Return what lies on one side of a stretch: the view's end, a rise, or no change."""
        profile = self.profile
        beyond = self._beyond(fall, direction)
        # A point that is too noisy to show the fall says nothing.
        is_telling = (self._signs != 0) | (MIN_FALL_SIGMAS * profile.error < -self.depth(fall) / 2)
        beyond = beyond[is_telling[beyond]]
        if not len(beyond):
            return "end"
        changed = np.flatnonzero(self._signs[beyond])
        if not len(changed) or self._signs[beyond[changed[0]]] < 0:
            return "quiet"
        rises = beyond[changed[0] :][:3]
        n_rising = profile.n_channels[rises[self._signs[rises] > 0]].sum()
        gap = abs(profile.R[rises[0]] - profile.R[beyond[0]])
        is_adjacent = changed[0] <= 1 or gap <= np.ptp(profile.R) / 3
        return "rise" if is_adjacent and n_rising >= min(2, len(rises)) else "quiet"

    def _is_known(self, fall: _Fall) -> bool:
        """Return whether the machine or the levels tell which way is out."""
        if self.machine:
            return self.distance_outwards(fall) > AXIS_WITHIN * self.machine.minor_radius
        return self._outwards_by_level(fall) != 0

    def _outwards(self, fall: _Fall) -> int:
        """Return the direction from the core to the edge at a fall, or 0 if nothing tells it."""
        if self.machine:
            return 1 if self.centre(fall) > self.machine.major_radius else -1
        return self._outwards_by_level(fall) or self._outwards_by_curvature()

    def _outwards_by_level(self, fall: _Fall) -> int:
        """Return the direction in which a temperature profile falls, or 0 if it is none."""
        if not self._has_profile:
            return 0
        peak = int(self.profile.level.argmax())
        if fall.first <= peak <= fall.last:
            return 1 if self.profile.level[-1] < self.profile.level[0] else -1
        return 1 if fall.first > peak else -1

    def _outwards_by_curvature(self) -> int:
        """Return the direction in which the contours of the change bulge, or 0 if they do not.

        Moving away from the midplane is moving outwards, so both alter the change in the same way.
        """
        changes, profile = self.changes, self.profile
        if len(profile.R) < 2 or np.ptp(changes.z) == 0:
            return 0
        excess = changes.change - np.interp(changes.R, profile.R, profile.change)
        slope = np.interp(changes.R, profile.R, np.gradient(profile.change, profile.R))
        expected = slope * changes.z**2
        agreement = excess @ expected
        is_clear = abs(agreement) > 0.5 * np.linalg.norm(excess) * np.linalg.norm(expected)
        return int(np.sign(agreement)) if is_clear and len(changes.R) > 2 * len(profile.R) else 0

    @property
    def _has_profile(self) -> bool:
        """Whether the levels look like a temperature profile, and not like the channels' gains."""
        level = self.profile.level
        if self.machine or len(level) <= FEW_CHANNELS:
            return False
        is_smooth = np.median(abs(np.diff(level, 2))) < np.ptp(level) / 8
        return bool(is_smooth and level.max() > MIN_LEVEL_RATIO * min(level[0], level[-1]))

    def _is_at_edge(self, point: int, share: float) -> bool:
        """Return whether a point is known to lie beyond a share of the minor radius, or is cold."""
        if self.machine:
            major, minor = self.machine
            return bool(abs(self.profile.R[point] - major) > share * minor)
        level = self.profile.level
        return self._has_profile and bool(level[point] < MAX_EDGE_LEVEL * level.max())


def _points(fall: _Fall) -> slice:
    return slice(fall.first, fall.last + 1)


def _signs(change: Floats, error: Floats) -> Floats:
    """Return -1 for each fall, 1 for each rise, and 0 where there is no clear change."""
    is_clear = abs(change) > MIN_FALL_SIGMAS * error
    deepest = np.max(-change, where=is_clear, initial=0)
    return np.asarray(np.sign(change) * (is_clear & (abs(change) > MIN_SHARE * deepest)))
