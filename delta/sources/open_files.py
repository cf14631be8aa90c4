"""Watches the files of an open source for changes."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Protocol

from xxhash import xxh3_64

from delta.runtime.path_patterns import files_in

BLOCK_BYTES = 2**20


class SourceFiles(Protocol):
    """What tells whether a source has changed. `OpenFiles` describes the members."""

    opened_status: list[Any]

    @property
    def are_in_place(self) -> bool:
        """Whether the source can be opened again."""

    def status(self) -> list[Any]:
        """Return facts that change with any write."""

    def checksum(self, check_stop: Callable[[], None]) -> str:
        """Return a checksum that stands for all the samples."""


class OpenFiles:
    """A source's files, held open so that they can be examined even after they are renamed.

    A folder may have too many files for that, so they are listed anew each time. Paths that cannot
    be read are left out. The files are closed with `resources`.

    Attributes
    ----------
    opened_status
        The value of `status` when the files were opened.
    """

    def __init__(self, paths: Iterable[Path], resources: ExitStack) -> None:
        self._files = {}
        self._folders = []
        for path in paths:
            if os.path.isdir(path):  # noqa: PTH112  (never raises)
                self._folders.append(path)
            elif os.path.isfile(path) and path not in self:  # noqa: PTH113
                with suppress(OSError):  # The source reports this, if it needs the file.
                    self._files[path] = resources.enter_context(path.open("rb", buffering=0))
        self.opened_status = self.status()

    def __contains__(self, path: str | Path) -> bool:
        return any(_leads_to(path, file.fileno()) for file in self._files.values())

    def status(self) -> list[tuple[int, int, int]]:
        """Return each file's size, and the times of its last modification and its last change.

        `cp -p` and rsync restore the first time, but no program can set the second.
        """
        stats = [os.fstat(file.fileno()) for file in self._files.values()]
        for path in (path for folder in self._folders for path in files_in(folder)):
            with suppress(FileNotFoundError):  # It has just been deleted.
                stats.append(path.stat())
        return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]

    @property
    def are_in_place(self) -> bool:
        """Whether each path still leads to the file that was opened."""
        return all(_leads_to(path, file.fileno()) for path, file in self._files.items())

    def checksum(self, check_stop: Callable[[], None]) -> str:
        """Return the checksum of the open files' bytes. `check_stop` is called between blocks."""
        digest = xxh3_64()
        block = memoryview(bytearray(BLOCK_BYTES))
        for file in self._files.values():
            file.seek(0)
            while nbytes := file.readinto(block):
                check_stop()
                digest.update(block[:nbytes])
        return digest.hexdigest()


def _leads_to(path: str | Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(Path(path).stat(), os.fstat(descriptor))
    except OSError:
        return False
