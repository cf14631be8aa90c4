"""The flux surfaces around a simulated island, in closed form.

They are shifted ellipses. The one with the half-width r is R = centre(r) + r cos(a) and
z = axis_z + elongation r sin(a). Nothing here comes from the code that reads an equilibrium, so
each is a check on the other.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.sources.kstar.island_shots.truth import Island

Floats = NDArray[np.float64]

N_GRID_POINTS = 65
GRID_MARGIN = 1.25
N_RADII = 2000
# The safety factor on the axis is this share of that at the island.
AXIS_Q_SHARE = 0.55


def midplane_R(island: Island, r: Any) -> Any:
    """Return the R at which a surface crosses the axis's height, on the side of the view."""
    return _centre(island, r) + (r if island.is_outboard else -r)


def half_width(island: Island, R: Floats, z: Floats) -> Floats:
    """Return r of the surface through each point."""
    r = np.zeros_like(R)
    for _ in range(40):
        r = np.hypot(R - _centre(island, r), (z - island.axis_z) / island.elongation)
    return r


def theta_star(island: Island, R: Floats, z: Floats) -> Floats:
    """Return the straight-field-line angle of each point."""
    r = half_width(island, R, z)
    angle = np.arctan2((z - island.axis_z) / island.elongation, R - _centre(island, r))
    return 2 * np.pi * _field_line_integral(island, r, angle) / _whole_integral(island, r)


def safety_factor(island: Island, r: Floats) -> Floats:
    """Return q, which is m/n at the island."""
    rise = (1 - AXIS_Q_SHARE) * (r / island.radius) ** 2
    return abs(island.m / island.n) * (AXIS_Q_SHARE + rise)


def geqdsk_content(island: Island, F: float) -> dict[str, Any]:
    """Return the equilibrium as freeqdsk writes it, for R times the field `F` in T m."""
    a = island.minor_radius
    steps = GRID_MARGIN * a * np.linspace(-1, 1, N_GRID_POINTS)
    R = _centre(island, a) + steps
    z = island.axis_z + island.elongation * steps
    on_grid = half_width(island, *np.meshgrid(R, z, indexing="ij"))
    r = np.linspace(0, on_grid.max(), N_RADII)
    slope = F * island.elongation * r * _whole_integral(island, r) / (2 * np.pi)
    slope /= safety_factor(island, r)
    psi = np.append(0, np.cumsum((slope[1:] + slope[:-1]) / 2) * r[1])
    at_boundary = np.interp(a, r, psi)
    levels = np.linspace(0, at_boundary, N_GRID_POINTS)
    angles = np.linspace(0, 2 * np.pi, N_GRID_POINTS)
    return {
        **{"nx": len(R), "ny": len(z), "rdim": np.ptp(R), "zdim": np.ptp(z), "rleft": R[0]},
        **{"zmid": island.axis_z, "rmagx": island.axis_R, "zmagx": island.axis_z},
        **{"rcentr": island.axis_R, "bcentr": F / island.axis_R, "cpasma": 0.0},
        **{"simagx": 0.0, "sibdry": at_boundary, "psi": np.interp(on_grid, r, psi)},
        "fpol": np.full(len(levels), F),
        "pres": np.zeros(len(levels)),
        "qpsi": safety_factor(island, np.interp(levels, psi, r)),
        "rbdry": _centre(island, a) + a * np.cos(angles),
        "zbdry": island.axis_z + island.elongation * a * np.sin(angles),
    }


def _centre(island: Island, r: Any) -> Any:
    return island.axis_R - island.shift * (r / island.minor_radius) ** 2


def _field_line_integral(island: Island, r: Floats, angle: Any) -> Floats:
    """Return the integral of (1 + centre'(r) cos(a)) / R over a, from 0 to an angle up to pi."""
    centre = _centre(island, r)
    bend = -2 * island.shift / island.minor_radius**2
    turned = 2 * np.arctan(np.sqrt((centre - r) / (centre + r)) * np.tan(angle / 2))
    return np.asarray(bend * angle + (1 - bend * centre) * turned / np.sqrt(centre**2 - r**2))


def _whole_integral(island: Island, r: Floats) -> Floats:
    return 2 * _field_line_integral(island, r, np.pi)
