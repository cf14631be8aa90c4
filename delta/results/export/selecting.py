"""Which values of which analyses a user has asked for."""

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
FREQUENCIES = ("frequency", "f1", "f2")


@dataclass(frozen=True, eq=False)
class Part:
    """Of one analysis. `array` is lazy, and labelled as its values will be once swapped."""

    output: Output
    array: xr.DataArray
    is_swapped: NDArray[np.bool_]  # by row

    def blocks(self) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Along time, so that any size can be written."""
        n_times = self.array.sizes["time"]
        step = max(BLOCK_BYTES * n_times // max(self.array.nbytes, 1), 1)
        for first in range(0, n_times, step):
            values = self.array.isel(time=(times := slice(first, first + step))).to_numpy()
            if self.is_swapped.any():
                values[:, self.is_swapped] = self.output.swapped(values[:, self.is_swapped])
            yield times, values


def select(
    stored: RunSnapshot, names: Sequence[str] | None, chosen: AnalysisSettings
) -> list[Part]:
    """Of analyses that were not named, those with nothing in the selection are left out."""
    if names:
        return [_part(stored, stored.output(name), chosen) for name in dict.fromkeys(names)]
    parts, refusals = [], []
    for output in stored.record.outputs:
        try:
            parts.append(_part(stored, output, chosen))
        except InputError as error:
            refusals.append(error)
    if not parts:
        raise refusals[0]
    return parts


def _part(stored: RunSnapshot, output: Output, chosen: AnalysisSettings) -> Part:
    array, channels = lazy_result(stored, output), stored.record.header.channels
    chunks = stored.chunks_in(chosen.time_s)
    picked: dict[str, Any] = {"time": chunks}
    if output.is_by_sample:
        times = np.searchsorted(array["time"], chosen.time_s or (-np.inf, np.inf))
        picked["time"] = range(*times)
    if not picked["time"]:
        raise InputError(f"{output.name} has nothing at those times: widen time_s")
    picked["time"] = slice(picked["time"][0], picked["time"][-1] + 1)
    for axis in output.axes:
        if axis.name in FREQUENCIES and axis.listed is None:
            bins = bins_in_band(axis.span, axis.step, chosen.band_hz, f"for {output.name}, band_hz")
            picked[axis.name] = slice(bins.start - axis.first, bins.stop - axis.first)
    rows, is_swapped = _rows(output, channels, chosen)
    array = array.isel(picked | ({output.over: rows} if output.over else {}))
    if is_swapped.any():
        ends = array["ref"].to_numpy(), array["cmp"].to_numpy()
        ref, cmp = np.where(is_swapped, ends[::-1], ends)
        array = array.assign_coords(ref=("pair", ref), cmp=("pair", cmp))
    return Part(output, array, is_swapped)


def _rows(
    output: Output, channels: Channels, chosen: AnalysisSettings
) -> tuple[Rows, NDArray[np.bool_]]:
    refs, cmps = output.members()
    rows: Rows = np.arange(output.n_rows)
    is_swapped = np.zeros(output.n_rows, bool)
    if output.over == "pair" and chosen.names_pairs:
        pairs = channels.pairs(chosen.pairs or "all", chosen.ref, chosen.cmp)
        rows, is_swapped = output.rows_of(*pairs, len(channels))
        rows[is_swapped & (output.swap == "unknown")] = -1
    wanted = channels.select(chosen.channels, "channels")
    is_kept = rows >= 0
    if output.over:
        is_kept &= np.isin(refs[rows], wanted) & np.isin(
            (cmps if len(cmps) else refs)[rows], wanted
        )
    if not is_kept.any():
        raise InputError(
            f"{output.name} has none of those {output.over}s: choose among those of "
            f"run[{output.name!r}], or leave it out"
        )
    return rows[is_kept], is_swapped[is_kept]
