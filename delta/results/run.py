"""`delta.open_run`: a stored run, read lazily."""

import os
import warnings
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from delta.config.analyses import AnalysisSettings
from delta.errors import InputError, StoreError, suggest
from delta.model.channels import PairRule, Selection
from delta.results.arguments import validate_arguments
from delta.results.snapshot import RunSnapshot
from delta.storage import Store, is_run_folder, store_at
from delta.storage.ledger import Entry, Fate, count_fates, format_counts
from delta.storage.record import State, Status

if TYPE_CHECKING:
    import xarray as xr

Window = tuple[float, float] | None


class Run:
    """One shot's results. `status` and `ledger` are read anew each time, to follow a live run."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._store, record = store, store.record(run_id)
        self._stored = RunSnapshot(store, run_id, record, {})
        self.id = run_id
        self.shot: int | None = record.header.shot
        self.started = datetime.fromtimestamp(record.started, UTC)
        self.format_version: int = record.version
        self.config: dict[str, Any] = record.config
        self.source_attributes: dict[str, Any] = record.header.attributes
        self.software: dict[str, str] = record.software
        self.placement: dict[str, dict[str, list[str]]] = record.header.placement
        self.analyses: list[str] = [output.name for output in record.outputs]

    @property
    def status(self) -> Status:
        """One of "running", "complete", "incomplete" and "failed"."""
        return self._state().status

    @property
    def reason(self) -> str | None:
        """Why the run is incomplete or failed."""
        return self._state().reason

    @property
    def ledger(self) -> list[Entry]:
        """An entry for every chunk of the shot, in order."""
        state = self._state()
        return self._so_far().ledger(state)

    @property
    def counts(self) -> dict[Fate, int]:
        """How many chunks are stored, skipped, failed and missing."""
        stored = self._so_far()
        return count_fates(stored.entries.values(), stored.record.n_chunks)

    @property
    def channels(self) -> "xr.Dataset":
        """Each channel's R and z, and for each chunk whether it was bad, and why."""
        from delta.results.summary import channels_dataset

        return channels_dataset(self._so_far())

    @property
    def summary(self) -> "xr.Dataset":
        """What every run keeps: levels and flags, a trace, auto-power, neighbours' spectra."""
        from delta.results.summary import summary_dataset

        return summary_dataset(self._arrays())

    def __getitem__(self, analysis: str) -> "xr.DataArray":
        """Lazy, with dimensions such as (time, pair, frequency)."""
        from delta.results.lazy import lazy_result

        output = self._stored.output(analysis)
        return lazy_result(self._arrays(), output)

    def pair(self, analysis: str, ref: str | int, cmp: str | int) -> "xr.DataArray":
        """One pair's values, (time, frequency or lag), whichever order it was stored in."""
        output, channels = self._stored.output(analysis), self._stored.record.header.channels
        if output.over != "pair":
            picking = ".sel(channel=...)" if output.over else ""
            raise InputError(f"{analysis} has no pairs: use run[{analysis!r}]{picking}")
        x, y = channels.index(ref), channels.index(cmp)
        refs, cmps = output.members()
        for row in np.flatnonzero((refs == x) & (cmps == y)):
            return self[analysis].isel(pair=row).load()
        for row in np.flatnonzero((refs == y) & (cmps == x)):
            if output.swap == "unknown":
                raise InputError(f"{analysis} has only the other order, {cmp}, {ref}: ask for that")
            stored = self[analysis].isel(pair=row).load()
            swapped = stored.copy(data=output.swapped(stored.to_numpy()))
            return swapped.assign_coords(ref=channels.names[x], cmp=channels.names[y])
        raise InputError(
            f"{analysis} was not run on the pair {ref}, {cmp}: "
            f"see run[{analysis!r}].ref and .cmp for its pairs"
        )

    def average(
        self,
        time_s: Window = None,
        band_hz: Window = None,
        *,
        ref: Selection | None = None,
        cmp: Selection | None = None,
        pairs: PairRule | None = None,
        analysis: str | None = None,
    ) -> "xr.Dataset":
        """Power, coherence, phase and correlation of pairs, from their mean cross-spectrum.

        Here and below, a window is (from, to), or None for all of it.
        """
        from delta.results.averaging import average_selection

        chosen = _chosen(time_s, band_hz, ref=ref, cmp=cmp, pairs=pairs)
        snapshot = self._arrays()
        return average_selection(snapshot, chosen, analysis).to_dataset(snapshot.signal_unit)

    def power_map(self, time_s: Window = None, band_hz: Window = None) -> "xr.DataArray":
        """Each channel's power in the band, on (row, column) with R and z."""
        from delta.results.auto_power import read_power_map

        return read_power_map(self._arrays(), *_windows(time_s, band_hz))

    def coherence_map(
        self, time_s: Window = None, band_hz: Window = None, *, analysis: str | None = None
    ) -> "xr.DataArray":
        """The coherence of vertical neighbours, summed over the bins where it is significant."""
        from delta.physics import maps
        from delta.results.averaging import average_neighbours

        windows = _windows(time_s, band_hz)
        return maps.coherence_map(average_neighbours(self._arrays(), *windows, analysis))

    def velocity_map(
        self, time_s: Window = None, band_hz: Window = None, *, analysis: str | None = None
    ) -> "xr.Dataset":
        """The upward `velocity` between vertical neighbours, and its `velocity_error`."""
        from delta.physics import maps
        from delta.results.averaging import average_neighbours

        windows = _windows(time_s, band_hz)
        return maps.velocity_map(average_neighbours(self._arrays(), *windows, analysis))

    def images(
        self,
        ref: str | int,
        time_s: Window = None,
        band_hz: Window = None,
        *,
        analysis: str | None = None,
    ) -> "xr.Dataset":
        """Every channel's coherence, phase and correlation against one, within the band."""
        from delta.physics import maps
        from delta.results.averaging import average_against

        windows = _windows(time_s, band_hz)
        return maps.images(average_against(self._arrays(), ref, *windows, analysis))

    def modes(self, time_s: Window = None, band_hz: Window = None) -> "xr.Dataset":
        """The narrow lines in the spectra: frequency, start, end, amplitude and place."""
        from delta.results.auto_power import find_modes

        return find_modes(self._arrays(), *_windows(time_s, band_hz))

    def export(
        self,
        path: str | os.PathLike[str],
        analyses: str | Sequence[str] | None = None,
        time_s: Window = None,
        band_hz: Window = None,
        *,
        ref: Selection | None = None,
        cmp: Selection | None = None,
        pairs: PairRule | None = None,
        channels: Selection | None = None,
    ) -> None:
        """Write a selection as NetCDF (.nc) or, if it is small, as CSV (.csv)."""
        from delta.results.export import export

        chosen = _chosen(time_s, band_hz, ref=ref, cmp=cmp, pairs=pairs, channels=channels)
        export(self._arrays(), Path(path), analyses, chosen)

    def close(self) -> None:
        """Drop the connection to MongoDB, if there is one."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[str]:
        return iter(self.analyses)

    def __repr__(self) -> str:
        counts = format_counts(self.counts)
        return f"<Run {self.id}: {self.status}, {counts}; {', '.join(self.analyses)}>"

    def _so_far(self) -> RunSnapshot:
        self._stored = self._stored.refreshed()
        return self._stored

    def _arrays(self) -> RunSnapshot:
        return self._so_far().with_arrays()

    def _state(self) -> State:
        return self._stored.read_state()


def snapshot_of(run: Run) -> RunSnapshot:
    """For the views, which see one moment of a run."""
    if not isinstance(run, Run):
        raise InputError(f"{run!r} is not a run: give what delta.open_run returns")
    return run._so_far()


def _chosen(time_s: Window, band_hz: Window, **pairs: object) -> AnalysisSettings:
    return validate_arguments(
        AnalysisSettings, kind="cross_spectrum", time_s=time_s, band_hz=band_hz, **pairs
    )


def _windows(time_s: Window, band_hz: Window) -> tuple[Window, Window]:
    chosen = _chosen(time_s, band_hz)
    return chosen.time_s, chosen.band_hz


def open_run(where: str | os.PathLike[str], run_id: str | None = None) -> Run:
    """A run in a folder or at a mongodb:// URI; the latest to start, if no id is given.

    `where` may also be the run's own folder.
    """
    if run_id is None and is_run_folder(where):
        where, run_id = (folder := Path(where).resolve()).parent, folder.name
    store = store_at(where)
    try:
        run_ids = store.run_ids()
        if not run_ids:
            raise InputError(f"{store} holds no runs: give the config's storage.path or URI")
        if run_id is None:
            return Run(store, max(run_ids, key=partial(_started, store)))
        if run_id not in run_ids:
            raise InputError(f"{store} has no run {run_id!r}: {suggest(str(run_id), run_ids)}")
        return Run(store, run_id)
    except BaseException:
        store.close()
        raise


def _started(store: Store, run_id: str) -> float:
    try:
        return store.record(run_id).started
    except StoreError as error:
        warnings.warn(f"a run that may be the latest is passed over: {error}", stacklevel=3)
        return 0.0
