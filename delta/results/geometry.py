"""Places a run's channels in an equilibrium, and says where the two do not belong together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from delta.config.section import Interval
from delta.errors import InputError
from delta.physics.equilibrium.series import (
    UNITS,
    Equilibrium,
    describe,
    remark_on_time,
    surfaces_at,
)
from delta.physics.equilibrium.surfaces import Coordinates, FluxSurfaces
from delta.results.snapshot import RunSnapshot
from delta.results.user_warnings import warn_user
from delta.sources.kstar.positions import field_times_radius
from delta.spectral.signal import Floats

if TYPE_CHECKING:
    import xarray as xr

Labelled = TypeVar("Labelled", "xr.DataArray", "xr.Dataset")
# A field that is off by this share moves a resonance by 4 cm.
FIELD_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class Geometry:
    """A run's channels in an equilibrium, at the middle of some time windows.

    `windows_s` has each window's (from, to), and None stands for the whole run.
    """

    snapshot: RunSnapshot
    equilibrium: Equilibrium
    windows_s: Sequence[Interval] | None

    @classmethod
    def of(
        cls, snapshot: RunSnapshot, windows_s: Sequence[Interval] | None, given: Any = None
    ) -> Self | None:
        """Return the geometry in the `given` equilibrium, or else in the run's, or else None."""
        if given is not None and not isinstance(given, Equilibrium):
            from delta.results.open_equilibrium import open_equilibrium

            given = open_equilibrium(given)
        equilibrium = given or snapshot.equilibrium
        return cls(snapshot, equilibrium, windows_s) if equilibrium else None

    @cached_property
    def time_s(self) -> float:
        """The time for which the equilibrium is taken."""
        extent_s = self.snapshot.timebase.extent_s
        centres = np.mean(np.clip(self.windows_s or [extent_s], *extent_s), axis=1)
        return float(np.median(centres))

    @cached_property
    def surfaces(self) -> FluxSurfaces:
        """The flux surfaces at that time."""
        return surfaces_at(self.equilibrium, self.time_s)

    @cached_property
    def channels(self) -> Coordinates:
        """The flux coordinates of each channel."""
        return self.surfaces.coordinates(*self.snapshot.channels.positions)

    def remarks(self) -> list[str]:
        """Return a sentence for each reason to doubt that this is the samples' equilibrium."""
        header = self.snapshot.record.header
        name = describe(self.equilibrium)
        remarks = []
        shots = self.equilibrium.shot, header.shot
        if None not in shots and shots[0] != shots[1]:
            remarks.append(
                f"the equilibrium {name} is of shot {shots[0]}, and run {self.snapshot.run_id} of "
                f"shot {shots[1]}: use that shot's"
            )
        start_s, end_s = (
            np.min(self.windows_s or header.timebase.extent_s),
            np.max(self.windows_s or header.timebase.extent_s),
        )
        nearest_s = self.surfaces.map.time_s
        if nearest_s is not None and (
            remark := remark_on_time(self.equilibrium, float(np.clip(nearest_s, start_s, end_s)))
        ):
            remarks.append(remark)
        current_ka = header.attributes.get("TFcurrent")
        if isinstance(current_ka, int | float) and current_ka:
            ours, theirs = field_times_radius(current_ka), self.surfaces.map.F[-1]
            if abs(theirs / ours - 1) > FIELD_TOLERANCE:
                remarks.append(
                    f"the equilibrium {name} has a vacuum field of {theirs:.3g} T m, and the TF "
                    f"current of {current_ka:g} kA gives {ours:.3g}: the channels' R may be "
                    f"{100 * abs(theirs / ours - 1):.0f} % off"
                )
        R, z = self.snapshot.channels.positions
        if n_off := np.sum(np.isfinite(R + z) & np.isnan(self.channels.psi_n)):
            remarks.append(f"{n_off} channels lie off the grid of {name}: check their positions")
        return remarks

    def warn(self) -> None:
        """Give each of the `remarks` as a warning."""
        for remark in self.remarks():
            warn_user(remark)

    def label(self, result: Labelled) -> Labelled:
        """Return a result with the flux coordinates of its `R` and `z`, and which are `outside`."""
        dims = result["R"].dims
        found = self.surfaces.coordinates(result["R"].to_numpy(), result["z"].to_numpy())
        coords: dict[str, Any] = {
            name: (dims, getattr(found, name), {"units": unit}) for name, unit in UNITS.items()
        }
        coords["outside"] = dims, found.is_outside
        return result.assign_coords(coords).assign_attrs(equilibrium=self.surfaces.map.name)


def with_flux_coordinates(
    result: Labelled, snapshot: RunSnapshot, windows_s: Sequence[Interval] | None
) -> Labelled:
    """Return a result with flux coordinates if the run has an equilibrium, and else as it is."""
    geometry = Geometry.of(snapshot, windows_s)
    if geometry is None or "R" not in result.coords:
        return result
    geometry.warn()
    return geometry.label(result)


def require_positions(positions: Floats, run_id: str) -> None:
    """Raise InputError if no channel has both R and z."""
    if not np.isfinite(positions).all(axis=0).any():
        raise InputError(f"the channels of run {run_id} have no R and z: give source.positions")
