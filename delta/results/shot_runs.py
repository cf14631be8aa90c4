"""Finds the runs of a shot's other diagnostics, in the store of one of them."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from delta.errors import StoreError
from delta.results.run_list import MAX_RUNS_READ_IN_FULL
from delta.results.snapshot import RunSnapshot
from delta.storage.record import Record

MAX_OTHER_RUNS = 8


def other_runs(snapshot: RunSnapshot) -> list[RunSnapshot]:
    """Return the latest run of each other set of channels that has recorded the same shot."""
    store, shot = snapshot.store, snapshot.record.header.shot
    if shot is None:
        return []
    run_ids = store.run_ids()
    overviews = store.current_overviews() if len(run_ids) > MAX_RUNS_READ_IN_FULL else {}
    records = {}
    for run_id in run_ids:
        if run_id not in overviews or overviews[run_id].shot == shot:
            with suppress(StoreError):  # The list of runs names it as unreadable.
                records[run_id] = store.record(run_id)
    latest = {
        _instrument(record): RunSnapshot(store, run_id, record, {})
        for run_id, record in sorted(records.items(), key=lambda each: each[1].started)
        if record.header.shot == shot and record.origin is None
    }
    own = set(_instrument(snapshot.record))
    others = [run for channels, run in latest.items() if own.isdisjoint(channels)]
    others.sort(key=lambda run: run.run_id)
    return [run.refreshed() for run in others[:MAX_OTHER_RUNS]]


def run_of_coils(runs: Sequence[RunSnapshot]) -> RunSnapshot | None:
    """Return the first of some runs that has channels at several toroidal angles."""
    for run in runs:
        phi = run.channels.phi
        if len(np.unique(phi[np.isfinite(phi)])) > 1:
            return run
    return None


def name_of(run: RunSnapshot) -> str:
    """Return a run's name among the `diagnostics` of its config, or else its id."""
    return str(run.record.config.get("diagnostic") or run.run_id)


def _instrument(record: Record) -> tuple[Hashable, ...]:
    """Return what tells a diagnostic's channels from another's, which may have the same names."""
    header = record.header
    return tuple((each.name, each.R, header.timebase.fs) for each in header.channels.streamed)
