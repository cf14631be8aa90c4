"""What this process needs to know of its machine."""

import ctypes
import os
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
# Where launchers give a rank's number within its node.
LOCAL_RANK_VARIABLES = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
PAGE_BYTES = 4096  # direct writes start on one


@cache
def allowed_cpus() -> frozenset[int]:
    """Slurm and cgroups may allow fewer than the machine has. It is read before any binding."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return frozenset(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1))


def usable_cores() -> int:
    return len(allowed_cpus())


def workers_that_fit(threads: int) -> int:
    return max(usable_cores() // threads, 1)


def launcher_number(variables: Iterable[str], default: int) -> int:
    """MPI launchers give a rank or a count each under its own name. The first one set stands."""
    values = (os.environ.get(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal()), default)


def find_program(name: str) -> str | None:
    """One that lies beside Python comes first: it belongs with the libraries that are loaded."""
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", "")]
    return shutil.which(name, path=os.pathsep.join(folders))


def pid_namespace() -> str:
    """Equal for two processes if a process id means the same to both."""
    parts = [socket.gethostname()]
    with suppress(OSError):  # outside Linux, the host name has to do
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return " ".join(parts)


class Process(Struct, frozen=True):
    pid: int
    space: str

    @classmethod
    def this(cls) -> "Process":
        return cls(os.getpid(), pid_namespace())

    def __str__(self) -> str:
        return f"process {self.pid} on {self.space.split()[0]}"

    @property
    def is_known_dead(self) -> bool:
        """Of a process on another machine, nothing is known."""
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
    """A file to share memory through. It has no name, so not even `kill -9` can leave it behind."""
    # conda-forge's Python is built without os.memfd_create.
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    descriptor = create(b"delta", MFD_CLOEXEC) if create else -1
    return (
        os.fdopen(descriptor, "r+b", 0) if descriptor >= 0 else tempfile.TemporaryFile(buffering=0)
    )


def nearest_existing(path: Path) -> Path:
    return next(p for p in (path, *path.parents) if os.path.exists(p))  # noqa: PTH110  (never raises)


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(nearest_existing(folder)).free
