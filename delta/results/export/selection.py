"""Narrow a run's stored results and its summary to the times, band and channels asked for."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.analysis.signal_info import bins_in_band
from delta.analysis.summary import CROSS, LEVEL, POWER, TRACE
from delta.config.analyses import AnalysisSettings
from delta.config.section import Interval
from delta.errors import InputError
from delta.model.channels import Channels
from delta.model.output import Output
from delta.results.export.arrays import Block, ExportedArray, blocks_of
from delta.results.export.request import Request
from delta.results.lazy import lazy_result
from delta.results.snapshot import Rows, RunSnapshot
from delta.results.summary import summary_dataset

FREQUENCY_AXES = ("frequency", "f1", "f2")
# The variables of the summary that are not laid out like its level, with their stored results.
SUMMARY_OUTPUTS = {"trace": TRACE, "auto_power": POWER, "cross_spectrum": CROSS}


def select_result(output: Output, snapshot: RunSnapshot, request: Request) -> list[ExportedArray]:
    """Select from one analysis, or raise InputError if nothing would be left of it."""
    selected = _select(snapshot, output, lazy_result(snapshot, output), output.name, request)
    return [replace(selected, is_analysis=True)]


def select_all_results(snapshot: RunSnapshot, request: Request) -> list[ExportedArray]:
    """Select from all analyses, and leave out those that have nothing in the selection."""
    results = []
    errors = []
    for output in snapshot.record.outputs:
        try:
            results += select_result(output, snapshot, request)
        except InputError as error:
            errors.append(error)
    if errors and not results:
        raise errors[0]
    if not results:
        raise InputError(f"run {snapshot.run_id} has no analyses: name what to export")
    return results


def select_summary(snapshot: RunSnapshot, request: Request) -> list[ExportedArray]:
    """Select from the summary. Its trace and its pairs are left out if the selection has none."""
    summary = summary_dataset(snapshot)
    if request.selection.names_pairs and CROSS not in snapshot.summary:
        raise InputError("this run's summary has no pairs: select with channels, or export average")
    arrays = []
    for name, array in summary.data_vars.items():
        output = snapshot.summary[SUMMARY_OUTPUTS.get(str(name), LEVEL)]
        described = array.assign_attrs(summary.attrs)
        try:
            arrays.append(_select(snapshot, output, described, "summary", request))
        except InputError:
            if output.name not in (TRACE, CROSS):
                raise
            if output.name == CROSS and request.selection.names_pairs:
                raise InputError(
                    "the summary has only the pairs of vertical neighbours: choose among those, "
                    "select with channels, or export average"
                ) from None
    return arrays


def _select(
    snapshot: RunSnapshot, output: Output, array: xr.DataArray, origin: str, request: Request
) -> ExportedArray:
    """Select from the lazy `array` of a stored result. Pairs get the order that was asked for."""
    time_dim = array.dims[-1 if output.is_time_series else 0]
    times = _select_times(snapshot, output, array[time_dim].to_numpy(), request.windows_s)
    indexers: dict[Any, Any] = {time_dim: times}
    for axis in output.axes:
        if axis.name in FREQUENCY_AXES and axis.listed is None:
            key = f"for {origin}, band_hz"
            bins = bins_in_band(axis.span, axis.step, request.selection.band_hz, key)
            indexers[axis.name] = slice(bins.start - axis.first, bins.stop - axis.first)
    rows, is_swapped = _select_rows(output, snapshot.channels, request.selection)
    if output.over:
        indexers[output.over] = rows
    array = array.isel(indexers)
    if is_swapped.any():
        names = array["ref"].to_numpy(), array["cmp"].to_numpy()
        ref, cmp = np.where(is_swapped, names[::-1], names)
        array = array.assign_coords(ref=("pair", ref), cmp=("pair", cmp))

    def blocks() -> Iterator[Block]:
        for key, values in blocks_of(array.variable, array.dims.index(time_dim)):
            if is_swapped.any():
                values[:, is_swapped] = output.swapped(values[:, is_swapped])
            yield key, values

    return ExportedArray(origin, array, blocks)


def _select_times(
    snapshot: RunSnapshot, output: Output, times_s: NDArray[Any], windows_s: list[Interval] | None
) -> slice | NDArray[np.intp]:
    """Return the positions along time that lie in any window: of samples, or else of chunks."""
    is_wanted = np.full(len(times_s), windows_s is None)
    for window_s in windows_s or ():
        chunks = snapshot.chunks_in(window_s)  # This also refuses a window outside the shot.
        if output.is_time_series:
            is_wanted[slice(*np.searchsorted(times_s, window_s))] = True
        else:
            is_wanted[chunks] = True
    if not is_wanted.any():
        raise InputError(f"{output.name} has nothing at those times: widen time_s")
    first = int(is_wanted.argmax())
    stop = first + int(is_wanted.sum())
    return slice(first, stop) if is_wanted[first:stop].all() else np.flatnonzero(is_wanted)


def _select_rows(
    output: Output, channels: Channels, selection: AnalysisSettings
) -> tuple[Rows, NDArray[np.bool_]]:
    """Return the selected rows, and for each whether its pair is stored in the other order."""
    rows: Rows = np.arange(output.n_rows)
    is_swapped = np.zeros(output.n_rows, bool)
    if output.over == "pair" and selection.names_pairs:
        pairs = channels.pairs(selection.pairs or "all", selection.ref, selection.cmp)
        rows, is_swapped = output.rows_of(*pairs, len(channels))
        if output.swap == "unknown":  # The other order cannot be derived from the stored one.
            rows[is_swapped] = -1
    wanted = channels.select(selection.channels, "channels")
    is_kept = rows >= 0
    ref, cmp = output.row_channels()
    if output.over:
        is_kept &= np.isin(ref[rows], wanted)
    if output.over == "pair":
        is_kept &= np.isin(cmp[rows], wanted)
    if not is_kept.any():
        raise InputError(
            f"{output.name} has none of those {output.over}s: choose among those of "
            f"run[{output.name!r}], or leave it out"
        )
    return rows[is_kept], is_swapped[is_kept]
