"""Attaches an equilibrium to a stored run, and corrects its channels' positions by it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from delta.errors import InputError
from delta.physics.equilibrium.resonance import resonant_radii
from delta.physics.equilibrium.series import Equilibrium, describe, maps_of
from delta.results.geometry import Geometry, require_positions
from delta.results.snapshot import RunSnapshot
from delta.storage import Store
from delta.storage.equilibrium import write_equilibrium


def attach_equilibrium(
    store: Store,
    run_id: str,
    equilibrium: Equilibrium,
    *,
    correct_positions: bool = False,
    te_profile: str | None = None,
    origin: str = "",
) -> tuple[str, list[str]]:
    """Keep an equilibrium with a run. Return what was done in words, and any doubts about it.

    The run's stored modes and events are then out of date. `origin` is the `Attachment`'s.
    """
    record = store.record(run_id)
    snapshot = RunSnapshot(store, run_id, record, {}).refreshed()
    geometry = Geometry(snapshot, equilibrium, None)
    positions = _corrected_positions(geometry, te_profile) if correct_positions else {}
    write_equilibrium(store, run_id, record, maps_of(equilibrium), positions, origin)

    geometry = replace(geometry, snapshot=snapshot.refreshed())
    text = f"it has the equilibrium {describe(equilibrium)}"
    if n_outside := geometry.channels.is_outside.sum():
        text += f"; {n_outside} of {len(snapshot.channels)} channels lie outside the boundary"
    recorded = record.header.channels.streamed
    if shifts := [1e3 * (positions[c.name] - c.R) for c in recorded if c.R and c.name in positions]:
        text += f"; the channels have moved outwards by {min(shifts):.1f} to {max(shifts):.1f} mm"
    return text, geometry.remarks()


def _corrected_positions(geometry: Geometry, te_profile: str | None) -> dict[str, float]:
    """Return the R of each channel's resonance, in the equilibrium nearest to the run's middle."""
    from delta.sources.equilibrium.te_profile import read_te_profile

    channels = geometry.snapshot.record.header.channels
    require_positions(channels.positions, geometry.snapshot.run_id)
    everything = channels.streamed + channels.omitted
    R, z = np.array([(channel.R, channel.z) for channel in everything], float).T
    profile = read_te_profile(Path(te_profile)) if te_profile else None
    radii = resonant_radii(geometry.surfaces, R, z, profile)
    if np.isnan(radii).all():
        raise InputError("no channel lies on the equilibrium's grid: check their positions")
    pairs = zip(everything, radii.tolist(), strict=True)
    return {channel.name: radius for channel, radius in pairs if np.isfinite(radius)}
