"""Changes to a source's file."""

import os

from tests.support.processes import wait_for


def overwrite(path, data):
    """Write new bytes into a file and restore its modification time, as `rsync --inplace` does."""
    before = path.stat()

    def write():
        with path.open("r+b") as file:
            file.write(data)
            file.truncate()
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return path.stat().st_ctime_ns != before.st_ctime_ns

    wait_for(write, "the file system's clock to tick")
