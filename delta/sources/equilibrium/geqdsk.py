"""Reads G-EQDSK files, through freeqdsk."""

import logging
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from delta.errors import InputError
from delta.model.flux_map import FluxMap
from delta.runtime.path_patterns import matching_paths

log = logging.getLogger(__name__)

MAX_FILES = 5000
MAX_GRID_POINTS = 1025
# EFIT names a file by its shot and its time in ms, with any microseconds after that.
_NAME = re.compile(r"g(\d{4,7})\.(\d{4,6})(?:_(\d{3}))?(?!\d)")
_HEADER = re.compile(r"#\s*(\d+)\s+(\d+(?:\.\d+)?)\s*(?:ms)?\s")


def find_files(patterns: Sequence[str]) -> list[Path]:
    """Return the files that these paths or patterns stand for, or raise InputError."""
    paths: list[Path] = []
    for pattern in patterns:
        found = matching_paths(Path(pattern).expanduser())
        if not found:
            raise InputError(f"{pattern}: no such file: check the equilibrium's path")
        if folder := next((path for path in found if path.is_dir()), None):
            raise InputError(f"{folder} is a folder: name its files, as in {folder}/g*")
        paths += found
    if len(paths) > MAX_FILES:
        raise InputError(f"{len(paths)} equilibria are over the limit of {MAX_FILES}: name fewer")
    return list(dict.fromkeys(paths))


def read_geqdsk(path: Path) -> FluxMap:
    """Return a file's equilibrium, or raise InputError.

    Its shot is that in its first line, or else in its name. Its time is that in its name, which is
    often the finer one, or else in that line.
    """
    from freeqdsk import geqdsk

    try:
        with path.open(encoding="latin-1") as file, warnings.catch_warnings():
            first_line = file.readline(1000)
            _require_grid_size(first_line)
            file.seek(0)
            warnings.simplefilter("ignore", UserWarning)  # They are of values that it repeats.
            content = geqdsk.read(file)
        shot, time_s = _shot_and_time(path.name, first_line)
        return FluxMap.of(
            path.name,
            shot,
            time_s,
            R=content.r_grid[:, 0],
            z=content.z_grid[0],
            psi=content.psi,
            psi_range=(content.simagx, content.sibdry),
            axis=(content.rmagx, content.zmagx),
            F=content.fpol,
            q=content.qpsi,
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}): check the path") from None
    except (EOFError, ValueError, TypeError, IndexError) as error:
        cause = " ".join(str(error).split())[:100] or type(error).__name__
        raise InputError(
            f"{path} is cut short, or is not a G-EQDSK file ({cause}): copy it again, or name "
            "EFIT's g-file"
        ) from None


def _require_grid_size(first_line: str) -> None:
    sizes = first_line.split()[-2:]
    if len(sizes) < 2 or not all(size.isdecimal() for size in sizes):
        raise InputError("it is not a G-EQDSK file, as its first line has no grid: name a g-file")
    if max(map(int, sizes)) > MAX_GRID_POINTS:
        raise InputError(
            f"it is not a G-EQDSK file, or its grid has over {MAX_GRID_POINTS} points on a side"
        )


def _shot_and_time(name: str, first_line: str) -> tuple[int | None, float | None]:
    shot = time_ms = None
    # A program that knows neither writes 0 for both.
    if (stated := _HEADER.search(first_line[:49] + " ")) and int(stated[1]):
        shot, time_ms = int(stated[1]), float(stated[2])
    if named := _NAME.search(name):
        shot = shot or int(named[1]) or None
        time_ms = int(named[2]) + int(named[3] or 0) / 1e3
    return shot, None if time_ms is None else time_ms / 1e3
