"""Finds the root of a run's arrays with the datastore "files", which may have moved."""

from pathlib import Path

from delta.errors import StoreError
from delta.runtime import files
from delta.storage.base import reading, writing
from delta.storage.mongo.uri import FOLDER_OPTION

# An empty file named with this and the run's start tells its folder from that of a run of the same
# name in another database. A resume would otherwise take those arrays for damaged ones of its own.
MARKER = ".started-"


class MissingFolderError(StoreError):
    """A run's arrays are not where they were looked for. That is no damage: they may be whole."""


def find_root(roots: list[Path], run_id: str, started: float) -> Path:
    """Return the first of the roots that has the run's folder, or raise MissingFolderError."""
    require_plain_name(run_id, run_id)
    faults = {}
    for root in roots:
        with reading(root / run_id) as folder:
            markers = list(folder.glob(f"{MARKER}*")) if folder.is_dir() else None
        if markers is not None and (not markers or _marker(folder, started) in markers):
            return root
        faults[folder] = "does not exist" if markers is None else "belongs to another run"
    causes = " and ".join(f"{folder} {fault}" for folder, fault in faults.items())
    raise MissingFolderError(
        f"the arrays of run {run_id} are not found, since {causes}: if they have moved, name "
        f"the folder that holds {run_id} in the URI, as mongodb://HOST/DATABASE?{FOLDER_OPTION}="
        f"FOLDER; if they are lost, make an empty folder {run_id} there and resume the run"
    )


def mark_folder(root: Path, run_id: str, started: float) -> None:
    """Mark a run's folder as that of the run which started at this time."""
    marker = _marker(root / run_id, started)
    with writing(marker):
        files.write_durably(marker)


def require_plain_name(name: str, run_id: str) -> None:
    """Refuse a run's or an analysis's name that, as a folder's, would lead out of the root."""
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise StoreError(
            f"run {run_id!r} has the name {name!r} in the database, which cannot be a folder's: "
            "restore its document in the collection runs from a copy"
        )


def _marker(folder: Path, started: float) -> Path:
    return folder / f"{MARKER}{started:.6f}"
