"""The averages, maps, images and events of a run, as arrays to export from memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from delta.errors import InputError
from delta.results.export.arrays import ExportedArray, labels_only
from delta.results.export.request import Request
from delta.results.run_averages import AverageMethods
from delta.results.run_events import EventMethods
from delta.results.samples.question import Question
from delta.results.snapshot import RunSnapshot

# An average has at least this many variables on (pair, frequency).
N_AVERAGE_SPECTRA = 7


@dataclass
class _FixedRun(AverageMethods, EventMethods):
    """A run's averages and maps at one moment, so that all in a file see the same chunks."""

    snapshot: RunSnapshot

    def _refresh(self) -> RunSnapshot:
        return self.snapshot


def select_average(snapshot: RunSnapshot, request: Request) -> list[ExportedArray]:
    """Return the variables of `Run.average`, for the pairs among the wanted channels."""
    average = _FixedRun(snapshot).average(**_pair_arguments(request), **_arguments(request))
    is_kept = _is_among_channels(average, snapshot, request)
    if not is_kept.any():
        raise InputError("none of those pairs has both its ends among channels: widen channels")
    return _variables("average", average if is_kept.all() else average.isel(pair=is_kept))


def least_average(snapshot: RunSnapshot, request: Request) -> list[ExportedArray]:
    """Return arrays no larger than those of `select_average`, without computing any values."""
    channels = snapshot.channels
    given = _pair_arguments(request)
    # Without samples or named pairs, the size depends on what is stored.
    if not snapshot.has_samples or all(value is None for value in given.values()):
        return []
    pairs = channels.pairs(given["pairs"] or "all", given["ref"], given["cmp"])
    n_pairs = int(np.isin(pairs, request.rows(channels)).all(axis=0).sum())
    if n_pairs <= len(channels):  # The summary may answer for these, with fewer frequencies.
        return []
    n_bins = len(Question.of(snapshot, **_arguments(request)).bins())
    axes = {"pair": ("pair", np.arange(n_pairs)), "frequency": ("frequency", np.arange(n_bins))}
    array = labels_only("cross_spectrum", tuple(axes), np.complex64, axes, {})
    return [ExportedArray("average", array, list)] * N_AVERAGE_SPECTRA


def select_map(name: str, snapshot: RunSnapshot, request: Request) -> list[ExportedArray]:
    """Return a map or the images, cut to the rows and columns that have the wanted channels."""
    arguments = _arguments(request)
    if name == "images":
        arguments["ref"] = request.selection.ref
        if not isinstance(arguments["ref"], str | int):
            raise InputError("images are against one reference channel: name it as ref")
    request.rows(snapshot.channels)  # A misspelt channel is refused before the work.
    result = getattr(_FixedRun(snapshot), name)(**arguments)
    if isinstance(result, xr.DataArray):
        result = result.to_dataset()
    if request.selection.channels is not None:
        is_kept = _is_among_channels(result, snapshot, request)
        if not is_kept.any():
            raise InputError(f"{name} has no pair among those channels: add their neighbours")
        result = result.where(is_kept).isel(row=is_kept.any("column"), column=is_kept.any("row"))
    return _variables(name, result)


def select_events(snapshot: RunSnapshot, request: Request) -> list[ExportedArray]:
    """Return the variables of `Run.events`, with each event's time, kind and place as labels."""
    events = _FixedRun(snapshot).events(request.windows_s)
    if not events.sizes["event"]:
        raise InputError("there is no event to export: widen time_s, or leave events out")
    labels = ["time", "kind", "channel", "R", "z"]
    return _variables("events", events.set_coords(labels))


def _arguments(request: Request) -> dict[str, Any]:
    """Return the arguments that the averages and all the maps take."""
    return {
        "time_s": request.windows_s,
        "band_hz": request.selection.band_hz,
        "stft": request.stft,
        "preprocess": request.preprocess,
    }


def _pair_arguments(request: Request) -> dict[str, Any]:
    """Return `ref`, `cmp` and `pairs`. An end that is not named ranges over the wanted channels."""
    selection = request.selection
    default = selection.channels if selection.pairs in (None, "all") else None
    return {
        "ref": default if selection.ref is None else selection.ref,
        "cmp": default if selection.cmp is None else selection.cmp,
        "pairs": selection.pairs,
    }


def _is_among_channels(result: xr.Dataset, snapshot: RunSnapshot, request: Request) -> xr.Variable:
    """Return where a result's channel, or both channels of its pair, are among those wanted."""
    wanted = np.array(snapshot.channels.names)[request.rows(snapshot.channels)]
    ends = ["channel"] if "channel" in result.coords else ["ref", "cmp"]
    return (result[ends[0]].isin(wanted) & result[ends[-1]].isin(wanted)).variable


def _variables(origin: str, result: xr.Dataset) -> list[ExportedArray]:
    """Return each variable of a result, with the result's attributes added to its own."""
    return [
        ExportedArray.of(origin, array.assign_attrs(result.attrs | array.attrs))
        for array in result.data_vars.values()
    ]
