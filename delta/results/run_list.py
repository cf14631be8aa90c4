"""List a store's runs, and find those with a mode or an event: `delta.list_runs` and `runs`."""

import os
from contextlib import closing, suppress
from typing import TYPE_CHECKING, NamedTuple

from delta.config.section import Interval, Section, require_rising
from delta.errors import DamageError, StoreError
from delta.model.formatting import format_count
from delta.physics.events.event_list import Kind
from delta.results.arguments import Range, validate_arguments
from delta.results.detections import EVENT_NOUNS, METHOD, basis_of, count_events
from delta.results.listing import Summary, format_start, summarise_unreadable, summary_of
from delta.results.snapshot import RunSnapshot
from delta.results.user_warnings import warn_user
from delta.storage import Store, store_at
from delta.storage.derived import read_overview
from delta.storage.holder import read_if_same
from delta.storage.overview import Found, Overview

if TYPE_CHECKING:
    import pandas as pd

RUN_COLUMNS = (
    *("RUN", "SHOT", "STARTED", "STATUS", "CHUNKS", "SAMPLES", "MODES", "EVENTS", "ANALYSES"),
)
# In a store with more runs, looking at every file would take too long, so overviews are used.
MAX_RUNS_READ_IN_FULL = 50
MAX_RUNS_NAMED = 5


class RunFilter(Section, frozen=True):
    """What a run must have to be listed: a mode in a band, and an event of a kind."""

    mode_hz: Interval | None = None
    event: Kind | None = None

    def __post_init__(self) -> None:
        require_rising("mode_hz", self.mode_hz)

    def accepts(self, found: Found) -> bool:
        """Return whether a run with these modes and events passes."""
        if self.event and not found.events.get(self.event):
            return False
        if self.mode_hz is None:
            return True
        low_hz, high_hz = self.mode_hz
        return any(lowest <= high_hz and low_hz <= highest for lowest, highest in found.bands_hz)


class _Listed(NamedTuple):
    """A run's start in Unix time, its summary, and its modes and events if they are stored."""

    started: float
    summary: Summary
    found: Found | None


def list_runs(
    where: str | os.PathLike[str], mode_hz: Range = None, event: str | None = None
) -> "pd.DataFrame":
    """List the runs in a store, or only those with a mode in a band or with a kind of event.

    This reads the modes and events that the processor has stored with each run, and computes none.

    Parameters
    ----------
    where : str or path-like
        The config's `storage.path`, or its `storage.uri` that begins with "mongodb://".
    mode_hz : (float, float), optional
        List only the runs with a mode that was in this band (from, to), in Hz, at any time. Lines
        that `Run.modes` labels as pick-up or as a harmonic do not count.
    event : {"sawtooth", "elm", "crash"}, optional
        List only the runs with an event of this kind. With `mode_hz`, a run needs both.

    Returns
    -------
    pandas.DataFrame
        A row for each run, the oldest first, with these columns:

        - `id`, `shot`, `started`, `status`, `reason` and `has_samples`, as in `Run`. A run that
          cannot be read comes last, with the status "unreadable".
        - `stored`, `skipped`, `failed` and `missing`: the number of chunks with each fate.
        - `n_modes`, without pick-up and harmonics, and the strongest mode's frequency `mode_hz`.
          If that mode locks, this is its frequency before it slows.
        - `locked_at`: the first time at which a mode locked, in s.
        - `n_sawtooth`, `n_elm` and `n_crash`: the number of events of each kind.

        If a run's modes and events are not stored, their numbers are missing values.

    Warns
    -----
    UserWarning
        If a filter cannot be applied to some runs, since their modes and events are not stored.
        They are left out, and ``attrs["not_searched"]`` has their ids.

    Examples
    --------
    >>> delta.list_runs("runs")[["id", "shot", "status", "stored"]]
            id   shot    status  stored
    0  example  22289  complete      14
    >>> delta.list_runs("runs", mode_hz=(10e3, 13e3)).id.tolist()
    ['example']
    >>> len(delta.list_runs("runs", mode_hz=(10e3, 13e3), event="elm"))
    0
    """
    import pandas as pd

    summaries, not_searched = select_runs(where, mode_hz, event)
    rows = [
        summary
        | {"id": summary["run_id"], **summary.get("counts", {})}
        | {f"n_{kind}": count for kind, count in (summary.get("events") or {}).items()}
        for summary in summaries
    ]
    types = {
        **{"id": str, "shot": "Int64", "started": object, "status": str, "reason": object},
        "has_samples": "boolean",
        **dict.fromkeys(("stored", "skipped", "failed", "missing", "n_modes"), "Int64"),
        **dict.fromkeys(("mode_hz", "locked_at"), float),
        **{f"n_{kind}": "Int64" for kind in EVENT_NOUNS},
    }
    table = pd.DataFrame(
        {
            name: pd.Series([row.get(name) for row in rows], dtype=kind)
            for name, kind in types.items()
        }
    )
    table["started"] = pd.to_datetime(table["started"], utc=True).dt.as_unit("s")
    table.attrs["not_searched"] = not_searched
    return table


def summarise_runs(where: str | os.PathLike[str]) -> list[Summary]:
    """Summarise all runs in a folder or at a URI, in the order of `list_runs`."""
    return select_runs(where, None, None)[0]


def select_runs(
    where: str | os.PathLike[str], mode_hz: Range, event: str | None
) -> tuple[list[Summary], list[str]]:
    """Summarise the runs that pass the filters. Also return, and warn of, those not searched."""
    wanted = validate_arguments(RunFilter, mode_hz=mode_hz, event=event)
    with closing(store_at(where)) as store:
        listed = _list_store(store)
    not_searched = []
    if wanted != RunFilter():
        not_searched = [run.summary["run_id"] for run in listed if run.found is None]
        listed = [run for run in listed if run.found and wanted.accepts(run.found)]
    if not_searched:
        _warn_of(not_searched)
    return [run.summary for run in listed], not_searched


def run_row(summary: Summary) -> tuple[str, ...]:
    """Return a run's cells in the table whose headings are `RUN_COLUMNS`."""
    if "counts" not in summary:
        return summary["run_id"], "-", "-", summary["status"], *"----", summary["reason"]
    counts = summary["counts"]
    modes = events = "?"
    if summary["events"] is not None:
        modes = _describe_modes(summary)
        events = ", ".join(count_events(summary["events"])) or "none"
    return (
        summary["run_id"],
        "-" if summary["shot"] is None else summary["shot"],
        summary["started"][:19].replace("T", " "),
        summary["status"],
        f"{counts['stored']}/{sum(counts.values())}",
        "yes" if summary["has_samples"] else "no",
        modes,
        events,
        ", ".join(summary["analyses"]),
    )


def _describe_modes(summary: Summary) -> str:
    if not summary["n_modes"]:
        return "none"
    others = f" +{summary['n_modes'] - 1}" if summary["n_modes"] > 1 else ""
    locking = "" if summary["locked_at"] is None else ", locked"
    return f"{summary['mode_hz'] / 1e3:.3g} kHz{others}{locking}"


def _list_store(store: Store) -> list[_Listed]:
    """List every run, the oldest first. One that cannot be read comes last, and hides no other."""
    run_ids = store.run_ids()
    overviews = store.current_overviews() if len(run_ids) > MAX_RUNS_READ_IN_FULL else {}
    listed = []
    for run_id in run_ids:
        try:
            is_known = run_id in overviews
            run = _from_overview(store, run_id, overviews) if is_known else _read(store, run_id)
            listed.append(run._replace(summary=run.summary | _found_in_summary(run.found)))
        except StoreError as error:
            listed.append(_Listed(float("inf"), summarise_unreadable(run_id, error), None))
    return sorted(listed, key=lambda run: run.started)


def _read(store: Store, run_id: str) -> _Listed:
    """List a run from its record and its ledger, and look at each of its arrays."""
    snapshot = RunSnapshot(store, run_id, store.record(run_id), {}).refreshed()
    summary = summary_of(snapshot, snapshot.read_health())
    overview = None
    with suppress(DamageError):  # `verify` names it, and a filter warns of the run.
        overview = read_overview(store, run_id, snapshot.record)
    found = overview.found if overview else None
    is_current = found and found.basis == basis_of(snapshot)
    return _Listed(snapshot.record.started, summary, found if is_current else None)


def _from_overview(store: Store, run_id: str, overviews: dict[str, Overview]) -> _Listed:
    overview = overviews[run_id]
    has_samples = overview.keeps_samples
    if holder := overview.holder:
        listed = overviews.get(holder.run_id)
        is_listed = listed is not None and listed.started == holder.started
        has_samples = is_listed or read_if_same(store, holder.run_id, holder) is not None
    summary = {
        "run_id": run_id,
        "shot": overview.shot,
        "started": format_start(overview.started),
        "status": overview.state.status,
        "reason": overview.state.reason,
        "counts": overview.counts,
        "analyses": overview.analyses,
        "has_samples": has_samples,
    }
    found = overview.found
    is_current = found and found.basis.method == METHOD
    return _Listed(overview.started, summary, found if is_current else None)


def _found_in_summary(found: Found | None) -> Summary:
    return {
        "n_modes": found and found.n_modes,
        "mode_hz": found and found.strongest_hz,
        "locked_at": found and found.locked_at_s,
        "events": found and {kind: found.events.get(kind, 0) for kind in EVENT_NOUNS},
    }


def _warn_of(not_searched: list[str]) -> None:
    names = ", ".join(not_searched[:MAX_RUNS_NAMED])
    names += " and others" if len(not_searched) > MAX_RUNS_NAMED else ""
    warn_user(
        f"{format_count(len(not_searched), 'run')} without stored modes and events could not be "
        f"searched ({names}): resume a run to store them, or open it and ask for them"
    )
