"""A real file system that can be filled: a few MB of tmpfs, in a namespace of its own."""

import errno
import subprocess
from pathlib import Path

import pytest

from tests.support.parts import program, skip_or_fail

MOUNT = 'mount -t tmpfs -o size="$1"m none "$0" && echo mounted && exec cat'


class SmallDisk:
    """A small file system, which any process reaches at `path` inside a `with` block."""

    def __init__(self, folder, size_mb=8):
        folder.mkdir()
        words = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", MOUNT, folder]
        words.append(str(size_mb))
        self._unshare = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.path = Path(f"/proc/{self._unshare.pid}/root{folder}")

    def __enter__(self):
        if not self._unshare.stdout.readline():
            self.__exit__()
            skip_or_fail("a user namespace")
        return self

    def __exit__(self, *_):
        self._unshare.communicate()

    def fill(self):
        """Take up all the free space."""
        with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
            (self.path / "filler").write_bytes(bytes(2**25))

    def clear(self):
        """Give back the space that `fill` took."""
        (self.path / "filler").unlink()
