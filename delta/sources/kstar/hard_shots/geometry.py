"""Where a simulated shot's channels lie, and on which flux surfaces."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.positions import positions
from delta.sources.kstar.simulator import DEFAULT_SHOT, DEVICE, OPTICS

Grid = NDArray[np.float64]  # A value for each channel, as (row, column).


@dataclass(frozen=True)
class Geometry:
    """An array on the low-field side of a plasma whose flux surfaces are concentric ellipses.

    A surface is named by `r`, its distance in m from the axis on the outboard midplane. With the
    defaults, the columns lie from r = 0.40 (the first) to r = 0.24 (the last).
    """

    local_oscillator_ghz: float = 79.5
    axis_R: float = 1.8
    elongation: float = 1.7

    @property
    def optics(self) -> dict[str, Any]:
        """The attributes of a shot file that put the channels at `positions`."""
        return OPTICS | {"LoFreq": self.local_oscillator_ghz}

    def positions(self) -> tuple[Grid, Grid]:
        """Return each channel's R and z in m."""
        return positions(DEVICE, DEFAULT_SHOT, Attributes(self.optics))

    def flux_coordinates(self) -> tuple[Grid, Grid]:
        """Return each channel's surface `r`, and its poloidal angle, which grows upwards."""
        R, z = self.positions()
        outwards = R - self.axis_R
        upwards = z / self.elongation
        return np.hypot(outwards, upwards), np.arctan2(upwards, outwards)

    def midplane_R(self, r: float) -> float:
        """Return the major radius in m at which a surface crosses the outboard midplane."""
        return self.axis_R + r
