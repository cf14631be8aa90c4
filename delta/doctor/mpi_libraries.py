"""Names the MPI and network libraries that a rank has loaded, and finds any that hide the site's.

Conda's Python looks in its environment before LD_LIBRARY_PATH. So a site's MPI loads the
environment's libfabric if there is one, and that has no driver for a network such as Slingshot.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from delta.doctor.findings import Finding

SEARCH_PATH_VARIABLES = ("LD_LIBRARY_PATH", "CRAY_LD_LIBRARY_PATH")


def with_libraries(finding: Finding, loaded: Sequence[str]) -> Finding:
    """Add to the finding the MPI and fabric libraries that are `loaded`, and any warning."""
    files = sorted(map(Path, loaded))
    mpi = [file for file in files if file.name.startswith("libmpi")]
    fabrics = [file for file in files if file not in mpi]
    if not mpi:
        return finding
    found = f"{finding.found}; it loads {', '.join(map(str, mpi + fabrics))}"

    warning = None
    if not any(map(_is_in_environment, mpi)):
        if hiding := [file.name for file in fabrics if _is_in_environment(file)]:
            warning = f"the environment's {' and '.join(hiding)} shadows the site's"
    elif site_mpi := _find_site_mpi():
        warning = f"the environment's MPI shadows the site's, {site_mpi}"
    if not warning:
        return replace(finding, found=found)
    return replace(
        finding,
        verdict="gap" if finding.verdict == "gap" else "note",
        found=f"{found}; {warning}",
        remedy="to use the site's network between nodes, install with scripts/install-site",
    )


def _is_in_environment(file: Path) -> bool:
    prefixes = sys.prefix, sys.base_prefix  # A virtual environment may rest on one of conda's.
    # The system's own Python has /usr as its prefix, where the site's libraries are too.
    return any(file.is_relative_to(Path(each).resolve()) for each in prefixes if each != "/usr")


def _find_site_mpi() -> Path | None:
    """Return an MPI library outside the environment that the site's modules point to."""
    folders = [
        folder
        for variable in SEARCH_PATH_VARIABLES
        for folder in os.environ.get(variable, "").split(os.pathsep)
        if folder
    ]
    found = (file for folder in folders for file in sorted(Path(folder).glob("libmpi[._]*so*")))
    return next((file for file in found if not _is_in_environment(file.resolve())), None)
