"""Write a selection of a run's results as a file for other programs."""

from collections.abc import Sequence
from pathlib import Path

from delta.config.analyses import AnalysisSettings
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.results.export.as_csv import write_csv
from delta.results.export.as_netcdf import write_netcdf
from delta.results.export.selection import select_results
from delta.results.provenance import provenance
from delta.results.snapshot import RunSnapshot
from delta.runtime.files import atomic_output
from delta.runtime.machine import free_bytes
from delta.runtime.progress import ProgressCallback

SUFFIXES = (".nc", ".nc4", ".cdf", ".csv")


def export(
    snapshot: RunSnapshot,
    path: Path,
    analyses: str | Sequence[str] | None,
    selection: AnalysisSettings,
    report: ProgressCallback = lambda _done, _total: None,
) -> None:
    """Write results as NetCDF or CSV. The file appears complete, or not at all.

    Parameters
    ----------
    snapshot
        The run.
    path
        The file to write. Its suffix chooses the format.
    analyses
        The names of the analyses to write. None means all that have something in the selection.
    selection
        The times, frequencies, pairs and channels to write.
    report
        Called with the numbers of values written and to be written, as a NetCDF file grows.
    """
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} has no known ending: use .nc for NetCDF, or .csv")
    names = [analyses] if isinstance(analyses, str) else analyses
    results = select_results(snapshot, names, selection)
    with atomic_output(path) as temporary:
        if suffix == ".csv":
            write_csv(temporary, results)
            return
        n_bytes = sum(result.array.nbytes for result in results)
        n_free = free_bytes(temporary)
        if n_bytes > n_free:
            raise InputError(
                f"the selection takes {format_bytes(n_bytes)}, and {path.parent} has "
                f"{format_bytes(n_free)} free: choose fewer analyses, times, frequencies or pairs"
            )
        write_netcdf(temporary, results, provenance(snapshot), report)
