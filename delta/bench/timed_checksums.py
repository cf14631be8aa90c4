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
from delta.storage.sectors import Sectors

# Every checksum that a role makes or checks goes through one of these.
CHECKSUM_FUNCTIONS = ((checksums, "xxh3_64_hexdigest"), (Sectors, "table"), (Sectors, "check"))


def time_checksums(folder: Path) -> None:
    """Make this process keep count of its checksums' CPU time in the folder, however it ends."""
    total_s = np.memmap(folder / str(os.getpid()), float, "w+", shape=1)
    lock = threading.Lock()

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.thread_time()
            result = function(*arguments)
            seconds = time.thread_time() - start
            with lock:
                total_s[0] += seconds
            return result

        return call

    for owner, name in CHECKSUM_FUNCTIONS:
        setattr(owner, name, timed(getattr(owner, name)))


def with_timed_checksums(command: list[str], folder: Path) -> list[str]:
    """Return a role's command, which may start with an MPI launcher, with this wrapper in it."""
    module = command.index("-m") + 1
    return [*command[:module], __name__, str(folder), *command[module:]]


def total_seconds(folder: Path) -> float:
    """Return the CPU time that the checksums of all processes have taken."""
    return float(sum(np.fromfile(path)[0] for path in folder.iterdir()))


if __name__ == "__main__":
    time_checksums(Path(sys.argv.pop(1)))
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
