"""A tokamak's equilibrium at one time, as plain data that can be stored."""

from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from delta.errors import InputError

MIN_POINTS = 5
# The flux at the stated axis may be off the stated value by this share of the plasma's.
AXIS_TOLERANCE = 0.1


class FluxMap(Struct, frozen=True, kw_only=True):
    """The poloidal flux on a grid, in a form that is the same for every sign convention.

    Attributes
    ----------
    name
        Where it came from, such as a file's name.
    shot, time_s
        The shot and the time that it is of, if they are known.
    R, z
        The grid's rising coordinates, in m.
    psi_n_bytes
        The normalised flux on (R, z), in single precision. `psi_n` has it as an array.
    flux
        The size of the flux between the axis and the boundary, in the source's own unit.
    axis
        The magnetic axis's R and z, in m.
    F, q
        R times the toroidal field in T m, and the source's own safety factor. Both are without
        their signs, at even steps of psi_n from 0 to 1.
    """

    name: str
    shot: int | None
    time_s: float | None
    R: list[float]
    z: list[float]
    psi_n_bytes: bytes
    flux: float
    axis: tuple[float, float]
    F: list[float]
    q: list[float]

    @classmethod
    def of(
        cls,
        name: str,
        shot: int | None,
        time_s: float | None,
        *,
        R: ArrayLike,
        z: ArrayLike,
        psi: ArrayLike,
        psi_range: tuple[float, float],
        axis: tuple[float, float],
        F: ArrayLike,
        q: ArrayLike,
    ) -> Self:
        """Return the map of `psi` on (R, z), or raise InputError if it describes no plasma.

        `psi_range` has the flux on the axis and that on the boundary.
        """
        R, z, psi, F, q = (np.asarray(each, float) for each in (R, z, psi, F, q))
        on_axis, on_boundary = map(float, psi_range)
        remedy = "use another time, or compute it again"
        if psi.shape != (R.size, z.size) or min(psi.shape) < MIN_POINTS:
            raise InputError(f"its flux has the shape {psi.shape}, on {R.size} x {z.size} points")
        if not all(np.isfinite(each).all() for each in (R, z, psi, F, axis, psi_range)):
            raise InputError(f"it has numbers that are not finite: {remedy}")
        is_rising = (np.diff(R) > 0).all() and (np.diff(z) > 0).all() and R[0] >= 0
        if not (is_rising and R[0] < axis[0] < R[-1] and z[0] < axis[1] < z[-1]):
            raise InputError(f"its magnetic axis is not within its grid: {remedy}")
        if on_axis == on_boundary or not F.all():
            raise InputError(f"it has no plasma, or no toroidal field: {remedy}")
        nearest = np.abs(R - axis[0]).argmin(), np.abs(z - axis[1]).argmin()
        # Some programs turn the sign of the map, and not that of the two values.
        candidates = [(sign * psi - on_axis) / (on_boundary - on_axis) for sign in (1, -1)]
        fitting = [
            each
            for each in candidates
            if abs(each[nearest]) < AXIS_TOLERANCE and each.max() > 1 - AXIS_TOLERANCE
        ]
        if not fitting:
            raise InputError(f"its flux does not fit its values on axis and boundary: {remedy}")
        return cls(
            name=name,
            shot=shot,
            time_s=time_s,
            R=R.tolist(),
            z=z.tolist(),
            psi_n_bytes=fitting[0].astype("<f4").tobytes(),
            flux=abs(on_boundary - on_axis),
            axis=(float(axis[0]), float(axis[1])),
            F=np.abs(F).tolist(),
            q=np.nan_to_num(np.abs(q), posinf=0).tolist(),
        )

    @property
    def psi_n(self) -> NDArray[np.float64]:
        """The normalised flux on (R, z): 0 on the axis, and 1 on the boundary."""
        return np.frombuffer(self.psi_n_bytes, "<f4").reshape(len(self.R), -1).astype(float)
