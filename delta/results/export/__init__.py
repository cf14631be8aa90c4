"""Write a selection of a run as a file for other programs: NetCDF, CSV or MATLAB's .mat."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.results.export import as_csv, as_mat, as_netcdf
from delta.results.export.answers import find_answers
from delta.results.export.arrays import Block, ExportedArray, add_pair_positions, with_unique_names
from delta.results.export.request import Request
from delta.results.parallel import progress_if_long, without_progress
from delta.results.provenance import provenance
from delta.results.snapshot import RunSnapshot
from delta.runtime.files import atomic_output, require_writable_file
from delta.runtime.machine import free_bytes
from delta.runtime.progress import ProgressCallback
from delta.runtime.stop import Stop

# Each of these writes arrays and their provenance to a file.
WRITERS: dict[str, Callable[[Path, list[ExportedArray], dict[str, str]], None]] = {
    **dict.fromkeys((".nc", ".nc4", ".cdf"), as_netcdf.write_netcdf),
    ".csv": as_csv.write_csv,
    ".mat": as_mat.write_mat,
}
SIZE_CHECKS = {".csv": as_csv.require_within_limit, ".mat": as_mat.require_within_limit}


def export(
    snapshot: RunSnapshot,
    path: Path,
    names: str | Sequence[str] | None,
    request: Request,
    stop: Stop | None = None,
) -> None:
    """Write a part of a run to a file, which appears complete or not at all.

    Parameters
    ----------
    snapshot
        The run.
    path
        The file to write. Its suffix chooses the format.
    names
        Analyses of the run, or keys of `answers.ANSWERS`. None means all analyses that have
        something in the selection.
    request
        The times, frequencies, channels and settings.
    stop
        Once this has a reason, no further block is written.
    """
    suffix = path.suffix.lower()
    if suffix not in WRITERS:
        raise InputError(
            f"{path} has no known ending: use .nc for NetCDF, .mat for MATLAB, or .csv"
        )
    require_writable_file(path)
    listed = [names] if isinstance(names, str) else list(names or ())
    arrays = _select(snapshot.with_arrays(), listed, request, SIZE_CHECKS.get(suffix, _any_size))
    origin = provenance(snapshot)
    if not all(exported.is_analysis for exported in arrays):
        origin["selection"] = request.describe(snapshot.settings)
    with (
        atomic_output(path) as temporary,
        progress_if_long("written") as report,
        without_progress(),
    ):
        n_bytes = sum(exported.array.nbytes for exported in arrays)
        n_free = free_bytes(temporary)
        if n_bytes > n_free:
            raise InputError(
                f"the selection takes {format_bytes(n_bytes)}, and {path.parent} has "
                f"{format_bytes(n_free)} free: choose fewer analyses, times, frequencies, pairs "
                "or channels"
            )
        arrays = _with_progress(arrays, stop.checking(report) if stop else report)
        WRITERS[suffix](temporary, arrays, origin)


def _select(
    snapshot: RunSnapshot,
    names: list[str],
    request: Request,
    require_within_limit: Callable[[list[ExportedArray]], None],
) -> list[ExportedArray]:
    """Return the file's arrays. Averages and maps are computed, and the rest is not yet read."""
    answers = find_answers(snapshot, names, request)
    for answer in answers:
        require_within_limit(list(answer.least(snapshot, request)))
    arrays: list[ExportedArray] = []
    for answer in answers:
        arrays += answer.select(snapshot, request)
        require_within_limit(arrays)
    return [add_pair_positions(each, snapshot.channels) for each in with_unique_names(arrays)]


def _any_size(_arrays: list[ExportedArray]) -> None:
    """Accept all arrays, for a format that has no limit."""


def _with_progress(arrays: list[ExportedArray], report: ProgressCallback) -> list[ExportedArray]:
    """Return the arrays, with blocks that report how many of all the values have been read."""
    n_read = 0
    n_values = sum(exported.array.size for exported in arrays)

    def blocks(exported: ExportedArray) -> Iterator[Block]:
        nonlocal n_read
        for key, values in exported.blocks():
            yield key, values
            n_read += values.size
            report(n_read, n_values)

    return [replace(each, blocks=partial(blocks, each)) for each in arrays]
