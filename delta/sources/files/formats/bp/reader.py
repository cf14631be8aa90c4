"""The parent's end of the child process that reads a BP file."""

import mmap
import os
import re
import subprocess
from math import prod
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.runtime.child_processes import python_module, spawn
from delta.runtime.machine import anonymous_memory
from delta.sources.files.formats.bp import TIMEOUT_S

# A step, and the start and the length along each axis.
Piece = tuple[int, list[int], list[int]]


class BpReader:
    """Reads a BP file through a child process, which is not started again once it has failed.

    Attributes
    ----------
    variables
        By name, each variable's type and its shape at each step, or else its text.
    attributes
        The attributes by name. A variable's begin with its name and a slash.
    """

    def __init__(self, path: Path) -> None:
        self._shared = anonymous_memory()
        self._memory: Any = b""
        self._failure = ""
        self._connection, theirs = Pipe()
        with theirs:
            descriptors = theirs.fileno(), self._shared.fileno()
            self._process = spawn(
                [*python_module(), f"{__package__}.helper", str(path), *map(str, descriptors)],
                pass_fds=descriptors,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        try:
            self.variables, self.attributes = self._answer()
        except BaseException:
            self.close()
            raise

    def read(self, name: str, dtype: np.dtype[Any], pieces: list[Piece]) -> NDArray[Any]:
        """Return the values of these pieces, end to end. The next read overwrites them."""
        if self._failure:
            raise OSError(self._failure)
        size = sum(prod(count) for _, _, count in pieces)
        if size * dtype.itemsize > len(self._memory):
            os.ftruncate(self._shared.fileno(), size * dtype.itemsize)
            self._memory = mmap.mmap(self._shared.fileno(), 0, prot=mmap.PROT_READ)
        self._connection.send((name, pieces))
        self._answer()
        return np.frombuffer(self._memory, dtype, size)

    def close(self) -> None:
        """End the child."""
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._shared.close()

    def _answer(self) -> Any:
        try:
            is_ready = self._connection.poll(TIMEOUT_S)
            answer = self._connection.recv() if is_ready else f"no answer in {TIMEOUT_S} s"
        except (EOFError, ConnectionError):
            answer = "its process has ended"
        if not isinstance(answer, str):
            return answer
        self._process.kill()
        self._failure = "ADIOS2: " + " ".join(re.sub(r"\x1b\[[\d;]*m", "", answer).split())
        raise OSError(self._failure)
