"""What is planted in a shot with a magnetic island."""

from dataclasses import dataclass

import numpy as np

from delta.errors import InputError

MAX_M = 12
MAX_N = 6
FIRST_ELM_S = 0.021
# The times between ELMs repeat in this pattern, so that they keep no step with the island.
ELM_INTERVALS_S = (0.0243, 0.0191, 0.0317)


@dataclass(frozen=True)
class Island:
    """An island, the plasma around it and the instruments that see it. Lengths are in m.

    Attributes
    ----------
    m, n
        The mode numbers. The phase lags upwards on the outboard side if m is positive, and towards
        larger toroidal angles if n is.
    frequency_hz, width, radius
        The island's frequency, its full width, and the half-width of the surface that it lies on.
    axis_R, axis_z, minor_radius, elongation
        The magnetic axis, and the boundary's half-width and elongation.
    shift
        The Shafranov shift: how far the boundary's centre lies inboard of the axis.
    is_outboard, view_offset
        On which side of the axis ECEI looks, and how far outside the island in R its centre is.
    coil_phi
        The coils' toroidal angles in degrees.
    swapped_coil, dead_coil
        The indices of a coil with swapped wires and of one with only noise, if there are any.
    """

    m: int = 2
    n: int = 1
    frequency_hz: float = 8e3
    width: float = 0.06
    radius: float = 0.36
    axis_R: float = 1.8
    axis_z: float = 0.0
    minor_radius: float = 0.5
    elongation: float = 1.6
    shift: float = 0.06
    is_outboard: bool = True
    view_offset: float = 0.01
    coil_phi: tuple[float, ...] = (0, 20, 67, 97, 157, 200, 277, 307)
    swapped_coil: int | None = None
    dead_coil: int | None = None

    def __post_init__(self) -> None:
        if not (0 < abs(self.m) <= MAX_M and 0 < abs(self.n) <= MAX_N):
            raise InputError(
                f"there is no island {self.m}/{self.n}: choose m from 1 to {MAX_M} and n from 1 to "
                f"{MAX_N}, with either sign"
            )


def draw_island(m: int, n: int, seed: int) -> Island:
    """Return an island whose size, plasma, view and coils the seed decides."""
    rng = np.random.default_rng([seed, 3])
    n_coils = int(rng.integers(6, 13))
    bad_coil = int(rng.integers(n_coils))
    fault = rng.integers(3)
    return Island(
        m,
        n,
        frequency_hz=rng.uniform(3e3, 20e3),
        width=rng.uniform(0.02, 0.07),
        radius=rng.uniform(0.2, 0.38),
        axis_z=rng.uniform(-0.15, 0.15),
        elongation=rng.uniform(1.2, 1.9),
        shift=rng.uniform(0.02, 0.08),
        is_outboard=bool(rng.random() < 0.75),
        view_offset=rng.uniform(-0.03, 0.03),
        coil_phi=tuple(np.sort(rng.choice(360, n_coils, replace=False)).tolist()),
        swapped_coil=bad_coil if fault == 1 else None,
        dead_coil=bad_coil if fault == 2 else None,
    )


def elm_onsets(end_s: float) -> list[float]:
    """Return the times in s at which the ELMs before `end_s` begin."""
    intervals = np.resize(ELM_INTERVALS_S, int(end_s / min(ELM_INTERVALS_S)) + 1)
    onsets = FIRST_ELM_S + np.append(0, np.cumsum(intervals))
    return list(onsets[onsets < end_s].round(6).tolist())
