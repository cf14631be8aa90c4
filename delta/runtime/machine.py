"""Facts about the machine and this process: CPUs, programs, process ids, memory and disk space."""

import ctypes
import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from msgspec import Struct

MFD_CLOEXEC = 1
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
# MPI launchers give a rank's number within its node in one of these variables.
LOCAL_RANK_VARIABLES = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
PAGE_BYTES = 4096  # A direct write must start on a page boundary.


@cache
def allowed_cpus() -> frozenset[int]:
    """Return the CPUs that this process may use, which Slurm and cgroups can restrict.

    The result is cached, so it stays as it was before any thread was bound to fewer CPUs.
    """
    has_affinity = hasattr(os, "sched_getaffinity")
    return frozenset(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1))


def usable_cores() -> int:
    """Return the number of CPUs that this process may use."""
    return len(allowed_cpus())


def workers_that_fit(threads: int) -> int:
    """Return how many workers of `threads` threads each fit on the allowed CPUs; at least 1."""
    return max(usable_cores() // threads, 1)


def launcher_number(variables: Iterable[str], default: int) -> int:
    """Return the number in the first of these environment variables that has one.

    Each MPI launcher gives a rank or a count of ranks under a name of its own.
    """
    values = (os.environ.get(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal()), default)


def find_program(name: str) -> str | None:
    """Return the path of a program, or None if it is not installed.

    A program beside Python comes before those on PATH, because it belongs to the loaded libraries.
    """
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", "")]
    return shutil.which(name, path=os.pathsep.join(folders))


def pid_namespace() -> str:
    """Return text that is equal for two processes if a process id means the same to both."""
    parts = [socket.gethostname()]
    with suppress(OSError):  # Outside Linux, only the host name is known.
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return " ".join(parts)


class Process(Struct, frozen=True):
    """A process on any machine, identified by its id and its `pid_namespace()`."""

    pid: int
    space: str

    @classmethod
    def this(cls) -> "Process":
        """Return the calling process."""
        return cls(os.getpid(), pid_namespace())

    def __str__(self) -> str:
        return f"process {self.pid} on {self.space.split()[0]}"

    @property
    def is_known_dead(self) -> bool:
        """Whether the process has certainly ended. This is False for one on another machine."""
        if self.space != pid_namespace():
            return False
        import psutil

        try:
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return True
        except psutil.AccessDenied:
            return False


def anonymous_memory() -> IO[bytes]:
    """Return an empty file through which processes can share memory.

    The file has no name, so not even `kill -9` can leave it behind.
    """
    # conda-forge's Python is built without os.memfd_create.
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    descriptor = create(b"delta", MFD_CLOEXEC) if create else -1
    if descriptor < 0:
        return tempfile.TemporaryFile(buffering=0)
    return os.fdopen(descriptor, "r+b", 0)


def reuse_freed_memory() -> None:
    """Make glibc keep this process's freed memory for its next arrays. Other libraries lack this.

    Otherwise each chunk's arrays get fresh pages, which cost more than copying the samples does.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 2**25)  # It allows no more.
        mallopt(M_TRIM_THRESHOLD, 2**27)


def nearest_existing(path: Path) -> Path:
    """Return `path` if it exists, and otherwise its nearest parent that does."""
    # Unlike Path.exists, os.path.exists never raises.
    return next(filter(os.path.exists, (path, *path.parents)))


def free_bytes(folder: Path) -> int:
    """Return the free space on the disk that holds, or would hold, a folder."""
    return shutil.disk_usage(nearest_existing(folder)).free


def available_memory() -> int:
    """Return the bytes of memory that are free or can be freed, within any cgroup's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, IndexError):
        kilobytes = Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]
        limits.append(1024 * int(kilobytes))
        group = Path(Path("/proc/self/cgroup").read_text().split("0::/")[1].strip())
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # A group with no limit has "max", or no file.
                limits.append(int(("/sys/fs/cgroup" / folder / "memory.max").read_text()))
    return min(limits)


def count_out_of_memory_kills() -> int:
    """Return how many processes Linux has killed for lack of memory, or 0 if it does not say."""
    with suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M):
            return int(match[1])
    return 0
