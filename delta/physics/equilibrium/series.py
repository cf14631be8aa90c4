"""`delta.Equilibrium`: a plasma's flux surfaces at one time or at several."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from delta.errors import InputError
from delta.model.flux_map import FluxMap
from delta.physics.equilibrium.surfaces import FluxSurfaces

if TYPE_CHECKING:
    import xarray as xr

# The surfaces of this many times are kept, at about 1 MB each.
N_KEPT_TIMES = 16
# An equilibrium is far from a time if it is further off than this, and than its usual step.
FAR_S = 0.1
UNITS = {"psi_n": "1", "q": "1", "theta_star": "rad"}


class Equilibrium:
    """The flux surfaces of a shot, at one time or at several. Get one from `open_equilibrium`.

    Attributes
    ----------
    shot : int or None
        The shot that it is of, if that is known.
    times : numpy.ndarray
        Its times in s, in rising order. A single one may be unknown, and is then NaN.

    Examples
    --------
    >>> equilibrium = delta.open_equilibrium("g022290.*")
    >>> equilibrium.shot, equilibrium.times.tolist()
    (22290, [0.05])
    """

    def __init__(self, maps: Sequence[FluxMap]) -> None:
        if not maps:
            raise InputError("no equilibrium is named: give a G-EQDSK file")
        if len(maps) > 1 and (untimed := [each.name for each in maps if each.time_s is None]):
            raise InputError(
                f"{untimed[0]} has no time, and so no place in a series: name it by its shot and "
                "its time in ms, as in g022289.003900"
            )
        self._maps = sorted(maps, key=lambda each: each.time_s or 0)
        for one, other in pairwise(self._maps):
            if one.time_s == other.time_s:
                raise InputError(f"{one.name} and {other.name} are of one time: leave one out")
        shots = sorted({each.shot for each in maps if each.shot is not None})
        if len(shots) > 1:
            raise InputError(f"the equilibria are of the shots {shots}: give those of one")
        self.shot = shots[0] if shots else None
        self.times = np.array([each.time_s for each in self._maps], float)
        self._surfaces = lru_cache(N_KEPT_TIMES)(lambda index: FluxSurfaces(self._maps[index]))

    def coordinates(self, R: ArrayLike, z: ArrayLike, time_s: float | None = None) -> "xr.Dataset":
        """Return the flux coordinates of points in the poloidal plane.

        Parameters
        ----------
        R, z : array_like
            The major radius and the height, in m. They are broadcast against each other, and
            DataArrays keep their dimensions and coordinates.
        time_s : float, optional
            The time in s, for which the nearest equilibrium is taken. A series needs it.

        Returns
        -------
        xarray.Dataset
            - `psi_n`: the normalised poloidal flux, 0 on the axis and 1 on the boundary.
            - `q`: the safety factor, without its sign.
            - `theta_star`: the straight-field-line angle in rad, from -pi to pi. It is 0 outboard
              of the axis, and positive above it.

            `q` and `theta_star` are NaN outside the plasma, and all three for a position of NaN.
            The attribute `time_s` is that of the equilibrium that was taken.

        Raises
        ------
        InputError
            If a point lies off the equilibrium's grid.

        Warns
        -----
        UserWarning
            If the nearest equilibrium is far from `time_s`.

        Examples
        --------
        >>> found = delta.open_equilibrium("g022290.000050").coordinates([1.8, 2.13, 2.3], 0)
        >>> abs(found.psi_n.values).round(1).tolist(), found.q.values.round(1).tolist()
        ([0.0, 0.6, 1.2], [1.1, 2.0, nan])
        """
        import warnings

        import xarray as xr

        surfaces = surfaces_at(self, time_s)
        if remark := remark_on_time(self, time_s):
            warnings.warn(remark, stacklevel=2)
        R, z = _as_points(R, z)
        points = R.to_numpy(), z.to_numpy()
        is_off = ~surfaces.covers(*points) & ~np.isnan(points[0] + points[1])
        if is_off.any():
            grid = surfaces.map
            raise InputError(
                f"R = {points[0][is_off][0]:g} m, z = {points[1][is_off][0]:g} m is off the grid "
                f"of {grid.name}: choose R from {grid.R[0]:g} to {grid.R[-1]:g} m, and z from "
                f"{grid.z[0]:g} to {grid.z[-1]:g} m"
            )
        found = surfaces.coordinates(*points)._asdict()
        dataset = xr.Dataset({k: (R.dims, found[k], {"units": UNITS[k]}) for k in UNITS}, R.coords)
        positions = {
            name: (R.dims, values, {"units": "m"})
            for name, values in zip("Rz", points, strict=True)
            if name not in R.dims
        }
        time = {} if surfaces.map.time_s is None else {"time_s": surfaces.map.time_s}
        return dataset.assign_coords(positions).assign_attrs(time)

    def __repr__(self) -> str:
        return f"<Equilibrium {describe(self)}>"


def maps_of(equilibrium: Equilibrium) -> list[FluxMap]:
    """Return an equilibrium's flux maps, in the order of time."""
    return equilibrium._maps


def describe(equilibrium: Equilibrium) -> str:
    """Return a name for an equilibrium, such as that of its file."""
    first, *others = maps_of(equilibrium)
    return (
        f"{first.name} and {len(others)} more, to {others[-1].time_s:g} s" if others else first.name
    )


def surfaces_at(equilibrium: Equilibrium, time_s: float | None) -> FluxSurfaces:
    """Return the surfaces that are nearest to a time. Only a single equilibrium needs none."""
    times = equilibrium.times
    if time_s is not None and not (np.ndim(time_s) == 0 and np.asarray(time_s).dtype.kind in "iuf"):
        raise InputError(f"time_s cannot be {time_s!r}: give one time, in s")
    if len(times) == 1:
        return equilibrium._surfaces(0)
    if time_s is None or not np.isfinite(time_s):
        raise InputError(
            f"the equilibrium has {len(times)} times: give time_s, from {times[0]:g} to "
            f"{times[-1]:g} s"
        )
    return equilibrium._surfaces(int(np.abs(times - float(time_s)).argmin()))


def remark_on_time(equilibrium: Equilibrium, time_s: float | None) -> str | None:
    """Return a sentence if the nearest equilibrium is far from a time."""
    nearest = surfaces_at(equilibrium, time_s).map
    if time_s is None or nearest.time_s is None:
        return None
    steps = np.diff(equilibrium.times)
    if abs(nearest.time_s - time_s) <= max(FAR_S, np.median(steps) if len(steps) else 0) + 1e-9:
        return None
    return (
        f"the nearest equilibrium, {nearest.name}, is of {nearest.time_s:g} s and so far from "
        f"{time_s:g} s: add one of that time"
    )


def _as_points(R: ArrayLike, z: ArrayLike) -> "tuple[xr.DataArray, xr.DataArray]":
    import xarray as xr

    try:
        labelled = [each for each in (R, z) if isinstance(each, xr.DataArray)]
        if len(labelled) == 2:
            first, second = xr.broadcast(*xr.align(*labelled, join="exact"))
            return first.astype(float), second.astype(float)
        arrays = np.broadcast_arrays(np.asarray(R, float), np.asarray(z, float))
    except (ValueError, TypeError):
        raise InputError("R and z do not fit each other: give numbers of one shape, in m") from None
    like = xr.DataArray(arrays[0], dims="point" if arrays[0].ndim == 1 else None)
    if labelled and labelled[0].shape == like.shape:
        like = labelled[0]
    return like.copy(data=arrays[0]), like.copy(data=arrays[1])
