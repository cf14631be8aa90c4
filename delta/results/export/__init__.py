"""A selection of a run's results, as a file for other programs."""

from collections.abc import Sequence
from pathlib import Path

from delta.config.analyses import AnalysisSettings
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.results.export.as_csv import write_csv
from delta.results.export.as_netcdf import write_netcdf
from delta.results.export.selecting import select
from delta.results.provenance import provenance
from delta.results.snapshot import RunSnapshot
from delta.runtime.files import atomic_output
from delta.runtime.machine import free_bytes
from delta.runtime.progress import ProgressCallback

NETCDF, CSV = (".nc", ".nc4", ".cdf"), ".csv"


def export(
    stored: RunSnapshot,
    path: Path,
    analyses: str | Sequence[str] | None,
    chosen: AnalysisSettings,
    report: ProgressCallback = lambda _done, _total: None,
) -> None:
    if (suffix := path.suffix.lower()) not in (*NETCDF, CSV):
        raise InputError(f"{path} has no known ending: use .nc for NetCDF, or .csv")
    parts = select(stored, [analyses] if isinstance(analyses, str) else analyses, chosen)
    with atomic_output(path) as partial:
        if suffix == CSV:
            write_csv(partial, parts)
            return
        if (nbytes := sum(part.array.nbytes for part in parts)) > (free := free_bytes(partial)):
            raise InputError(
                f"the selection takes {format_bytes(nbytes)}, and {path.parent} has "
                f"{format_bytes(free)} free: choose fewer analyses, times, frequencies or pairs"
            )
        write_netcdf(partial, parts, provenance(stored), report)
