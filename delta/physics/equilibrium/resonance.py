"""Moves ECE channels from their cold resonance in the vacuum field to that in the total field."""

import numpy as np

from delta.physics.equilibrium.surfaces import FluxSurfaces
from delta.spectral.signal import Floats

ELECTRON_REST_KEV = 511.0
# Each step leaves about a tenth of the error.
N_STEPS = 12


def resonant_radii(
    surfaces: FluxSurfaces, R: Floats, z: Floats, te_profile: tuple[Floats, Floats] | None = None
) -> Floats:
    """Return the radii in m at which the total field is as strong as the vacuum field is at `R`.

    `te_profile` has psi_n and Te in keV. With it, the electrons have the relativistic mass of their
    mean energy, 3 Te / 2, which moves the resonance inwards. A channel off the grid gets NaN.
    """
    resonant_field = surfaces.map.F[-1] / R
    radii = R
    for _ in range(N_STEPS):
        psi_n, q, _ = surfaces.coordinates(radii, z)
        gamma = np.ones_like(R)
        if te_profile:
            te_kev = np.where(np.isnan(q), 0, np.interp(psi_n, *te_profile))
            gamma += 1.5 * te_kev / ELECTRON_REST_KEV
        radii = radii * surfaces.field(radii, z) / (gamma * resonant_field)
        radii = np.where(np.isnan(psi_n), np.nan, radii)
    return radii
