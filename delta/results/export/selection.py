"""Narrow a run's results to the times, frequencies, pairs and channels that a user asks for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.analysis.signal_info import bins_in_band
from delta.config.analyses import AnalysisSettings
from delta.errors import InputError
from delta.model.channels import Channels
from delta.model.output import Output
from delta.results.lazy import lazy_result
from delta.results.snapshot import Rows, RunSnapshot

BLOCK_BYTES = 64 * 2**20
FREQUENCY_AXES = ("frequency", "f1", "f2")


@dataclass(frozen=True, eq=False)
class SelectedResult:
    """The selected values of one analysis, not yet read.

    Attributes
    ----------
    output
        The description of the whole stored result.
    array
        The lazy selection. Its labels have each pair in the order asked for, but its values have
        the stored order, so take the values from `blocks`.
    is_swapped
        For each selected row, whether its pair is stored in the other order.
    """

    output: Output
    array: xr.DataArray
    is_swapped: NDArray[np.bool_]

    def blocks(self) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Yield slices along time with their values, about `BLOCK_BYTES` at a time."""
        n_times = self.array.sizes["time"]
        step = max(BLOCK_BYTES * n_times // max(self.array.nbytes, 1), 1)
        for first in range(0, n_times, step):
            times = slice(first, first + step)
            values = self.array.isel(time=times).to_numpy()
            if self.is_swapped.any():
                values[:, self.is_swapped] = self.output.swapped(values[:, self.is_swapped])
            yield times, values


def select_results(
    snapshot: RunSnapshot, names: Sequence[str] | None, selection: AnalysisSettings
) -> list[SelectedResult]:
    """Apply a selection to the named analyses, each of which must have something in it.

    Without names, all analyses are taken, and those with nothing in the selection are left out.
    """
    if names:
        return [
            _select(snapshot, snapshot.output(name), selection) for name in dict.fromkeys(names)
        ]
    results = []
    errors = []
    for output in snapshot.record.outputs:
        try:
            results.append(_select(snapshot, output, selection))
        except InputError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    return results


def _select(snapshot: RunSnapshot, output: Output, selection: AnalysisSettings) -> SelectedResult:
    """Apply a selection to one result, or raise InputError if nothing would be left of it."""
    array = lazy_result(snapshot, output)
    times: Sequence[int] = snapshot.chunks_in(selection.time_s)
    if output.is_by_sample:
        times = range(*np.searchsorted(array["time"], selection.time_s or (-np.inf, np.inf)))
    if not times:
        raise InputError(f"{output.name} has nothing at those times: widen time_s")
    indexers: dict[str, Any] = {"time": slice(times[0], times[-1] + 1)}
    for axis in output.axes:
        if axis.name in FREQUENCY_AXES and axis.listed is None:
            key = f"for {output.name}, band_hz"
            bins = bins_in_band(axis.span, axis.step, selection.band_hz, key)
            indexers[axis.name] = slice(bins.start - axis.first, bins.stop - axis.first)
    rows, is_swapped = _select_rows(output, snapshot.channels, selection)
    if output.over:
        indexers[output.over] = rows
    array = array.isel(indexers)
    if is_swapped.any():
        names = array["ref"].to_numpy(), array["cmp"].to_numpy()
        ref, cmp = np.where(is_swapped, names[::-1], names)
        array = array.assign_coords(ref=("pair", ref), cmp=("pair", cmp))
    return SelectedResult(output, array, is_swapped)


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
    ref, cmp = output.members()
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
