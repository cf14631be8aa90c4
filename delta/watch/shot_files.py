"""Finds the files that match a path with `{shot}`, and detects when files have stopped changing."""

import glob
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from delta.model.checksums import checksum
from delta.runtime.path_patterns import as_glob

# This placeholder is loaded as a config's shot number, to see where its paths have the number.
ANY_SHOT = 987_654_321_012
MAX_TRACKED_GROUPS = 10_000


def find_shots(template: str | Path, suffix_glob: str = "") -> dict[int, Path]:
    """Return the existing paths that have a shot number where `template` has `ANY_SHOT`.

    The result is keyed and sorted by shot number. `suffix_glob` is a glob pattern for what follows
    the template in a path.
    """
    pieces = str(template).split(str(ANY_SHOT))
    path_glob = "[0-9]*".join(map(as_glob, pieces)) + suffix_glob
    path_regex = re.compile(
        r"(\d{1,15})".join(map(_as_regex, pieces)) + (".*" if suffix_glob else "")
    )
    found = []
    for path in glob.iglob(path_glob):  # noqa: PTH207  (Path.glob takes no absolute pattern)
        if match := path_regex.fullmatch(path):
            shots = {int(digits) for digits in match.groups()}
            if len(shots) == 1:  # A path may have the number several times, and they must agree.
                # For a pattern, this is the pattern with the shot's number in it.
                parts = zip(pieces, [*match.groups(), ""], strict=True)
                stands_for = "".join(piece + digits for piece, digits in parts)
                is_pattern = not suffix_glob and stands_for != path
                found.append((shots.pop(), Path(stands_for if is_pattern else path)))
    return dict(sorted(found))


def _as_regex(pattern: str) -> str:
    # A shot's number has all the digits that are there, so * takes none from its start.
    return re.escape(pattern).replace(r"\*", "[^/]*?").replace(r"\?", "[^/]")


class FileStability:
    """Tracks for how long groups of files have kept their sizes and times.

    It measures that with this machine's clock, because a file server's clock may be wrong.
    """

    def __init__(self) -> None:
        # This has each group's fingerprint, and the time at which that was first seen.
        self._seen: dict[tuple[Path, ...], tuple[str, float]] = {}

    def fingerprint(
        self, files: Sequence[Path], stable_for_s: float, group: tuple[Path, ...] = ()
    ) -> str | None:
        """Return a checksum of the files' sizes and times, or None if it has changed too recently.

        It must have been the same for `stable_for_s` seconds. A file may be missing. `group`
        identifies files whose list may change.
        """
        group = group or tuple(files)
        fingerprint = fingerprint_of(files)
        now = time.monotonic()
        if len(self._seen) > MAX_TRACKED_GROUPS:
            self._seen.clear()
        previous, since = self._seen.get(group, (None, now))
        if previous != fingerprint:
            since = now
            self._seen[group] = fingerprint, since
        return fingerprint if now - since >= stable_for_s else None


def is_same_version(recorded: str | None, fingerprint: str) -> bool:
    """Return whether a journal's fingerprint is this one. Release 0.1.0 kept its first half."""
    return recorded in (fingerprint, fingerprint.partition("-")[0])


def fingerprint_of(files: Sequence[Path]) -> str:
    """Return a checksum of the files' sizes and modification times, and one of their change times.

    `cp -p` and rsync restore the modification time, but no program can set the change time.
    Journals store this value, so a change to its form would have shots sent again.
    """
    stats = [_stat(file) for file in files]
    modified = [stat and (stat.st_size, stat.st_mtime_ns) for stat in stats]
    changed = [stat and stat.st_ctime_ns for stat in stats]
    return "-".join(checksum(repr(facts).encode()) for facts in (modified, changed))


def _stat(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError:
        return None
