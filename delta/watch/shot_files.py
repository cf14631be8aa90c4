"""Finding the shots that a path with {shot} stands for, and seeing when their files lie still."""

import glob
import re
import time
from collections.abc import Sequence
from pathlib import Path

from delta.model.messages import checksum

# A config is loaded with it, to see where its paths have the number.
ANY_SHOT = 987_654_321_012
MAX_FOLLOWED = 10_000


def find_shots(general: str | Path, ending: str = "") -> dict[int, Path]:
    """In order. `ending` is a glob pattern for what may follow."""
    pieces = str(general).split(str(ANY_SHOT))
    pattern = re.compile(r"(\d{1,15})".join(map(re.escape, pieces)) + (".*" if ending else ""))
    paths = glob.iglob("[0-9]*".join(map(glob.escape, pieces)) + ending)  # noqa: PTH207  (it is absolute)
    matches = (match for path in paths if (match := pattern.fullmatch(path)))
    return dict(
        sorted((int(m[1]), Path(m[0])) for m in matches if len({*map(int, m.groups())}) == 1)
    )


class FileStability:
    """It goes by its own clock, since a file server's may be off."""

    def __init__(self) -> None:
        self._since: dict[tuple[Path, ...], tuple[str, float]] = {}

    def mark(self, files: Sequence[Path], for_s: float) -> str | None:
        """What the files are like, if they have been so for that long. One may be missing."""
        key, mark, now = (
            tuple(files),
            checksum(repr([*map(_stamp, files)]).encode()),
            time.monotonic(),
        )
        if len(self._since) > MAX_FOLLOWED:
            self._since.clear()
        if key not in self._since or self._since[key][0] != mark:
            self._since[key] = mark, now
        return mark if now - self._since[key][1] >= for_s else None


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns
