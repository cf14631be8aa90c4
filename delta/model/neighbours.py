"""Finds which channels are neighbours, from a grid, from ECEI's names or from their positions."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# An ECEI channel is named by its row and column, VVHH, perhaps after its device.
ECEI_NAME = re.compile(r"(\w+\.)?(ECEI_?)?([A-Z]{0,2})(0[1-9]|1\d|2[0-4])0([1-8])", re.IGNORECASE)
ECEI_COLUMNS = 8
# A neighbour may be offset sideways by this share of its distance, since arrays are often tilted.
MAX_TILT = 0.5
# In a plane, channels further apart than this many times the usual spacing have a hole between.
MAX_SPACING = 1.75
# Channels lie along a line if their spread across it is at most this share of that along it.
MAX_LINE_WIDTH = 0.1
# A step of less than this share of the spacing is only the scatter of a line.
MAX_SCATTER = 0.3
# The parts of a line may lie side by side for this share of it.
MAX_OVERLAP = 0.25

# The numbers of two channels each.
Pairs = list[tuple[int, int]]
Positions = NDArray[np.float64]  # R and z as (2, channel), with NaN where they are unknown.


class Neighbours(NamedTuple):
    """The pairs of neighbouring channels in each direction.

    Attributes
    ----------
    vertical, horizontal
        A vertical pair goes upwards. A horizontal one goes inwards, as ECEI's columns do, except
        that it follows the channels' order if they lie along one line.
    is_grid
        Whether the channels form rows and columns, or a single column.
    line_direction
        "vertical" or "horizontal" if the channels are known to lie along one line. The next along
        it then stands for either direction.
    """

    vertical: Pairs
    horizontal: Pairs
    is_grid: bool = False
    line_direction: str | None = None


def on_grid(cells: Sequence[tuple[int, int]]) -> Neighbours:
    """Return the neighbours among channels that are given by their row and column."""
    index = {cell: i for i, cell in enumerate(cells)}

    def pairs(up: int, along: int) -> Pairs:
        shifted = ((row + up, column + along) for row, column in cells)
        return [(i, index[cell]) for i, cell in enumerate(shifted) if cell in index]

    return Neighbours(pairs(1, 0), pairs(0, 1), is_grid=True)


def find_neighbours(names: Sequence[str], positions: Positions, chain: Pairs) -> Neighbours:
    """Return the neighbours among channels that come as a plain list.

    `chain` pairs each with the next in that list, which must do if nothing else is known.
    """
    # A coordinate that no channel has counts as equal for all.
    positions = np.where(np.isfinite(positions).any(axis=1, keepdims=True), positions, 0)
    cells = ecei_cells(names)
    if cells and _fit_positions(by_name := on_grid(cells), positions):
        return by_name
    placed = np.flatnonzero(np.isfinite(positions).all(axis=0))
    R, z = positions[:, placed]
    if len(placed) < 2 or not (np.ptp(R) or np.ptp(z)):
        return Neighbours(chain, chain)

    (vertical, dz), (horizontal, dR) = _mutually_nearest(z, R), _mutually_nearest(-R, z)
    is_upright = bool(np.ptp(z) > np.ptp(R))
    steps, crosswise_steps = (dz, dR) if is_upright else (dR, dz)
    length, width = np.linalg.svd([R - R.mean(), z - z.mean()], compute_uv=False)
    if width <= MAX_LINE_WIDTH * length and not _has_branch(steps, crosswise_steps):
        pairs = _along_line(z if is_upright else R, placed, chain, is_upright=is_upright)
        return Neighbours(pairs, pairs, is_upright, "vertical" if is_upright else "horizontal")

    def without_holes(pairs: NDArray[np.intp], steps: Positions) -> Pairs:
        kept = pairs[steps <= MAX_SPACING * np.median(steps)] if len(steps) else pairs
        return [(ref, cmp) for ref, cmp in placed[kept].tolist()]

    upwards, inwards = without_holes(vertical, dz), without_holes(horizontal, dR)
    in_both = set(np.ravel(upwards)) & set(np.ravel(inwards))
    return Neighbours(upwards, inwards, is_grid=2 * len(in_both) > len(placed) or not inwards)


def ecei_cells(names: Sequence[str]) -> list[tuple[int, int]] | None:
    """Return each channel's row and column if all have ECEI's names, or else None.

    Several devices lie side by side, with an empty column between them.
    """
    devices: dict[str, int] = {}
    cells = []
    for name in names:
        if not (match := ECEI_NAME.fullmatch(name)):
            return None
        device = devices.setdefault(f"{match[1]}{match[3].upper()}", len(devices))
        cells.append((int(match[4]), int(match[5]) + device * (ECEI_COLUMNS + 1)))
    return cells if len(set(cells)) == len(cells) else None


def _fit_positions(neighbours: Neighbours, positions: Positions) -> bool:
    """Return whether the positions agree with the directions, since names may only look ECEI's."""

    def steps(pairs: Pairs) -> Positions:
        ref, cmp = np.array(pairs, int).reshape(-1, 2).T
        return np.abs(positions[:, cmp] - positions[:, ref])

    (dR, dz), (row_dR, row_dz) = steps(neighbours.vertical), steps(neighbours.horizontal)
    is_wrong = np.concatenate([dR > dz, row_dz > row_dR])
    return 2 * int(is_wrong.sum()) <= len(is_wrong)


def _mutually_nearest(along: Positions, across: Positions) -> tuple[NDArray[np.intp], Positions]:
    """Return the pairs of points that are each other's nearest along an axis, and their steps."""

    def nearest_ahead(coordinate: Positions) -> NDArray[np.intp]:
        nearest = np.full(len(coordinate), -1)
        for i in range(len(coordinate)):
            ahead = coordinate - coordinate[i]
            aside = np.abs(across - across[i])
            candidates = np.flatnonzero((ahead > 0) & (aside <= MAX_TILT * ahead))
            if len(candidates):
                nearest[i] = candidates[np.hypot(ahead[candidates], aside[candidates]).argmin()]
        return nearest

    after, before = nearest_ahead(along), nearest_ahead(-along)
    ref = np.flatnonzero((after >= 0) & (before[after] == np.arange(len(along))))
    return np.column_stack([ref, after[ref]]), along[after[ref]] - along[ref]


def _has_branch(steps: Positions, crosswise_steps: Positions) -> bool:
    """Return whether a thin array has neighbours across it, given the steps between neighbours.

    A few distant ones do not count: there, two radiometers that make one profile overlap.
    """
    if not len(steps):
        return False
    ratios = crosswise_steps / np.median(steps)
    ratios = ratios[ratios > MAX_SCATTER]
    return bool((ratios < MAX_SPACING).any() or len(ratios) > MAX_OVERLAP * len(steps))


def _along_line(
    coordinate: Positions, placed: NDArray[np.intp], chain: Pairs, *, is_upright: bool
) -> Pairs:
    """Pair each channel of a line with the next, given the coordinate of those in `placed`."""
    by_channel = dict(zip(placed.tolist(), coordinate.tolist(), strict=True))
    steps = np.array(
        [by_channel[b] - by_channel[a] for a, b in chain if by_channel.keys() >= {a, b}]
    )
    is_falling = 2 * int((steps < 0).sum()) > len(steps)
    forwards = -steps if is_falling else steps
    if len(steps) and (forwards >= -MAX_SCATTER * np.median(forwards)).all():  # It is in order.
        return [(b, a) for a, b in chain] if is_falling and is_upright else chain
    order = sorted(by_channel, key=by_channel.__getitem__, reverse=is_falling and not is_upright)
    return sorted(pairwise(order))
