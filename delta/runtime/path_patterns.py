"""Finds the files that a source's path stands for: itself, a folder's, or a pattern's matches."""

import glob
import os
import re
from pathlib import Path


def natural_order(name: str) -> list[str | int]:
    """Return a key for sorting that puts CH2 before CH10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,30})", name))]


def as_glob(text: str) -> str:
    """Return a path as a glob pattern in which only * and ? are special."""
    return text.replace("[", "[[]")


def matching_paths(path: str | Path) -> list[Path]:
    """Return the path if it is a file or a folder, or else those that it matches, in order."""
    if os.path.isfile(path) or os.path.isdir(path):  # noqa: PTH112, PTH113  (these never raise)
        return [Path(path)]
    if not re.search(r"[*?]", str(path)):
        return []
    matches = glob.glob(as_glob(str(path)))  # noqa: PTH207  (Path.glob takes no absolute pattern)
    return [Path(match) for match in sorted(matches, key=natural_order)]


def files_in(folder: Path) -> list[Path]:
    """Return all files in and below a folder, in a fixed order."""
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
