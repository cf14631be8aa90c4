"""Tells an ELM from other crashes by the flux surfaces on which the level falls."""

import numpy as np

from delta.physics.equilibrium.surfaces import FluxSurfaces
from delta.physics.events.classification import Classified, Machine
from delta.physics.events.crashes import MIN_FALL_SIGMAS
from delta.spectral.signal import Floats

# An ELM's fall has its centre outside this surface, and no sawtooth inverts there.
EDGE_PSI_N = 0.7
# A fall counts towards the centre if it is this share of the deepest.
DEEP_SHARE = 0.5


def machine_of(surfaces: FluxSurfaces, R: Floats) -> Machine:
    """Return the plasma's axis, and its minor radius on the side where the channels at `R` are."""
    known = R[np.isfinite(R)]
    is_outboard = not len(known) or bool(known.mean() > surfaces.axis[0])
    edge = surfaces.midplane_R(1.0, is_outboard=is_outboard)
    return Machine(surfaces.axis[0], abs(edge - surfaces.axis[0]))


def by_flux(found: Classified, psi_n: Floats) -> Classified:
    """Return an event with the kind that its channels' surfaces allow.

    Without an equilibrium, the edge could only be guessed from the view's outer end.
    """
    crash = found.crash
    with np.errstate(divide="ignore", invalid="ignore"):
        fall = -(crash.change + MIN_FALL_SIGMAS * crash.error) / abs(crash.level)
    fall = np.where(np.isfinite(fall + psi_n), fall, 0)
    if fall.max() <= 0:
        return found
    is_deep = fall > DEEP_SHARE * fall.max()
    if np.average(psi_n[is_deep], weights=fall[is_deep]) > EDGE_PSI_N:
        return Classified("elm", None, crash)
    return found._replace(kind="crash") if found.kind == "elm" else found
