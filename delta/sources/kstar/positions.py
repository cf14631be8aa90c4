"""The position of each ECEI channel: R from the cold cyclotron resonance, z through the lenses."""

import tomllib
from functools import cache
from importlib.resources import files
from math import pi
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.grid import COLUMNS, ROWS

ELECTRON_CHARGE_TO_MASS = 1.75882001e11  # C/kg
MU_0 = 4e-7 * pi
TF_TURNS = 896  # The toroidal field coils have this many turns in all.
ANTENNA_PITCH_MM = 14.0
FIRST_BAND_GHZ = 2.6
BAND_STEP_GHZ = 0.9
RADIUS_RANGE_M = (0.1, 10.0)  # Outside this range, a setting must be in the wrong unit.


def positions(
    device: str, shot: int | None, attributes: Attributes
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return R and z in metres, each of shape (row, column), with NaN where undetermined."""
    number = attributes.number
    harmonic = attributes.harmonic
    frequency_hz = (number("LoFreq") + FIRST_BAND_GHZ + BAND_STEP_GHZ * np.arange(COLUMNS)) * 1e9
    F = field_times_radius(number("TFcurrent"))
    with np.errstate(all="ignore"):
        R = harmonic * ELECTRON_CHARGE_TO_MASS * F / (2 * pi * frequency_hz)
    R[~is_plausible(R)] = np.nan

    z = np.full((ROWS, COLUMNS), np.nan)
    for optics in _load_optics().get(device, []):
        if shot is not None and optics["first_shot"] <= shot <= optics.get("last_shot", shot):
            heights_mm = ANTENNA_PITCH_MM * ((ROWS - 1) / 2 - np.arange(ROWS))
            magnification = _magnification(optics, R, number("LensFocus"), number("LensZoom"))
            z = np.outer(heights_mm / 1e3, magnification)
    return np.broadcast_to(R, z.shape), z


def field_times_radius(current_ka: float) -> float:
    """Return the vacuum field times R in T m, for a TF current in kA that may run either way."""
    return MU_0 * TF_TURNS * abs(current_ka) * 1e3 / (2 * pi)


def is_plausible(R: Any) -> Any:
    """Return whether a major radius in metres, or each in an array, is near enough to be true."""
    return (RADIUS_RANGE_M[0] < R) & (RADIUS_RANGE_M[1] > R)


def _magnification(
    optics: dict[str, Any], R: NDArray[Any], focus: float, zoom: float
) -> NDArray[np.float64]:
    """Return the height at R of a paraxial ray that leaves the antennas level, at height 1."""
    gaps = [mm + by_focus * focus + by_zoom * zoom for mm, by_focus, by_zoom in optics["gaps"]]
    height = 1.0
    slope = 0.0
    for gap, lens in zip(gaps[:0:-1], optics["lenses"][::-1], strict=True):
        index, thickness, plasma_side, array_side = lens
        height += gap * slope
        slope = (slope + (1 - index) * height / array_side) / index
        height += thickness * slope
        slope = slope * index + (index - 1) * height / plasma_side
    magnification: NDArray[np.float64] = height + (gaps[0] - R * 1e3) * slope
    return magnification


@cache
def _load_optics() -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(files(__package__).joinpath("optics.toml").read_text())
