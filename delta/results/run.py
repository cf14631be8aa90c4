"""`delta.open_run`: a stored run, read lazily."""

import os
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from delta.errors import InputError, StoreError, UnknownNameError, suggest
from delta.storage import Store, store_at
from delta.storage.ledger import Entry, Fate, count_fates, tally
from delta.storage.local import RECORD
from delta.storage.output import Output
from delta.storage.record import Record, State, Status

if TYPE_CHECKING:
    import xarray as xr

ABANDONED = "its processor ended without closing it"


class Run:
    """One shot's results. `status` and `ledger` are read anew each time, to follow a live run."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._store = store
        self._record = record = store.record(run_id)
        self._outputs = {output.name: output for output in record.outputs}
        self.id = run_id
        self.shot: int | None = record.header.shot
        self.started = datetime.fromtimestamp(record.started, UTC)
        self.format_version: int = record.version
        self.config: dict[str, Any] = record.config
        self.source_attributes: dict[str, Any] = record.header.attributes
        self.software: dict[str, str] = record.software
        self.analyses: list[str] = list(self._outputs)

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
        why = "not stored yet" if state.status == "running" else state.reason
        record, entries = self._so_far()
        known = {entry.chunk: entry for entry in entries}
        return [known.get(i) or Entry(i, "missing", why) for i in range(len(record.segments))]

    @property
    def counts(self) -> dict[Fate, int]:
        """How many chunks are stored, skipped, failed and missing."""
        record, entries = self._so_far()
        return count_fates(entries, len(record.segments))

    @property
    def channels(self) -> "xr.Dataset":
        """Each channel's R and z, and for each chunk whether it was bad, and why."""
        import xarray as xr

        record, entries = self._so_far()
        header = record.header
        names = header.channels.names
        column = {name: i for i, name in enumerate(names)}
        why = np.full((len(record.segments), len(names)), "", object)
        for entry in entries:
            for name, reasons in entry.bad_channels.items():
                why[entry.chunk, column[name]] = ", ".join(reasons)
        R, z = np.array([(c.R, c.z) for c in header.channels.streamed], float).T
        return xr.Dataset(
            {"bad": (("time", "channel"), why != ""), "reason": (("time", "channel"), why)},
            {
                "time": ("time", header.timebase.centres(), {"units": "s"}),
                "channel": names,
                "R": ("channel", R, {"units": "m"}),
                "z": ("channel", z, {"units": "m"}),
            },
        )

    def __getitem__(self, analysis: str) -> "xr.DataArray":
        """Lazy, with dimensions (time, pair or channel, frequency or lag)."""
        from delta.results.lazy import lazy_result

        output = self._output(analysis)
        if not self._record.keeps_arrays:
            raise InputError(
                f"run {self.id} went to the null store, which keeps the ledger alone: "
                'run it again with storage.backend "local" or "mongo"'
            )
        record = self._so_far()[0] if self._record.whole_chunk else self._record
        return lazy_result(self._store, self.id, record, output)

    def pair(self, analysis: str, ref: str | int, cmp: str | int) -> "xr.DataArray":
        """One pair's values, (time, frequency or lag), whichever order it was stored in."""
        output, channels = self._output(analysis), self._record.header.channels
        if output.over != "pair":
            raise InputError(f"{analysis} has no pairs: use run[{analysis!r}].sel(channel=...)")
        x, y = channels.index(ref), channels.index(cmp)
        refs, cmps = output.members()
        for row in np.flatnonzero((refs == x) & (cmps == y)):
            return self[analysis].isel(pair=row).load()
        for row in np.flatnonzero((refs == y) & (cmps == x)):
            stored = self[analysis].isel(pair=row).load()
            swapped = stored.copy(data=output.swapped(stored.to_numpy()))
            return swapped.assign_coords(ref=channels.names[x], cmp=channels.names[y])
        raise InputError(
            f"{analysis} was not run on the pair {ref}, {cmp}: "
            f"see run[{analysis!r}].ref and .cmp for its pairs"
        )

    def close(self) -> None:
        """Drop the connection to MongoDB, if there is one."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.status}, {tally(self.counts)}; {', '.join(self.analyses)}>"

    def _so_far(self) -> tuple[Record, list[Entry]]:
        entries = self._store.entries(self.id)
        if self._record.whole_chunk and self._record.end is None:  # a live run grows
            self._record = self._store.record(self.id)
        return self._record.covering(entries), entries

    def _state(self) -> State:
        state = self._store.state(self.id)
        if state.is_abandoned:  # or it has closed the run and ended since we looked
            state = self._store.state(self.id)
        return State.now("incomplete", ABANDONED) if state.is_abandoned else state

    def _output(self, analysis: str) -> Output:
        if analysis not in self._outputs:
            raise UnknownNameError(
                f"run {self.id} has no analysis {analysis!r}: {suggest(str(analysis), self)}"
            )
        return self._outputs[analysis]


def open_run(where: str | os.PathLike[str], run_id: str | None = None) -> Run:
    """A run in a folder or at a mongodb:// URI; the latest to start, if no id is given.

    `where` may also be the run's own folder.
    """
    if run_id is None and os.path.isfile(Path(where, RECORD)):  # noqa: PTH113  (a URI may be too long for pathlib's)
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
