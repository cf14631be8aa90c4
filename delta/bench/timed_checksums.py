"""A wrapper that runs one of Delta's roles, and adds up the CPU time of all its checksums.

When run as a program, its arguments are a folder, the role's module, and the role's arguments. Each
process keeps its total in a file of its own in that folder.
"""

import os
import runpy
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from delta.model import checksums
from delta.sources import factory
from delta.storage.sectors import Sectors

# Every checksum that a role makes or checks goes through one of these.
CHECKSUM_FUNCTIONS = ((checksums, "xxh3_64_hexdigest"), (Sectors, "table"), (Sectors, "check"))


def time_checksums(folder: Path) -> None:
    """Make this process keep its `total_seconds` in the folder, however it ends."""
    totals = np.memmap(folder / str(os.getpid()), float, "w+", shape=2)
    checksums_s, first_read_s = totals[:1], totals[1:]
    lock = threading.Lock()

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.thread_time()
            result = function(*arguments)
            seconds = time.thread_time() - start
            with lock:
                checksums_s[0] += seconds
            return result

        return call

    def timed_first_read(*arguments: Any) -> Any:
        start, before_s = time.process_time(), checksums_s[0]
        source = check_source(*arguments)
        first_read_s[0] += time.process_time() - start
        checksums_s[0] = before_s  # Those of the first reading count as part of it.
        return source

    for owner, name in CHECKSUM_FUNCTIONS:
        setattr(owner, name, timed(getattr(owner, name)))
    check_source = factory.check_source
    setattr(factory, "check_source", timed_first_read)  # noqa: B010  (its type is looser)


def with_timed_checksums(command: list[str], folder: Path) -> list[str]:
    """Return a role's command, which may start with an MPI launcher, with this wrapper in it."""
    module = command.index("-m") + 1
    return [*command[:module], __name__, str(folder), *command[module:]]


def total_seconds(folder: Path) -> list[float]:
    """Return the CPU time of all processes' checksums, and of the source's first reading."""
    totals: list[float] = np.sum([np.fromfile(path) for path in folder.iterdir()], 0).tolist()
    return totals


if __name__ == "__main__":
    time_checksums(Path(sys.argv.pop(1)))
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
