"""A wrapper that runs a command in a network namespace with only the loopback interface.

The SST engine listens on every interface, so benchmarks and tests run it in such a namespace.
When run as a program inside one, this module brings loopback up and then executes its arguments.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys

from delta.runtime.child_processes import python_module
from delta.runtime.machine import find_program

SIOCSIFFLAGS = 0x8914  # This is Linux's ioctl for setting an interface's flags.
IFF_UP = 1
ISOLATED_VARIABLE = "DELTA_LOOPBACK_ONLY"


def isolation_prefix() -> list[str] | None:
    """Return the command prefix that isolates a command, or None if no namespace can be made."""
    unshare = find_program("unshare")
    if unshare is None:
        return None
    prefix = [unshare, "--map-root-user", "--net", *python_module(), "delta.bench.isolated"]
    trial = subprocess.run([*prefix, sys.executable, "-c", ""], capture_output=True, check=False)
    return None if trial.returncode else prefix


def is_isolated() -> bool:
    """Return whether this process, or an ancestor, was started by this wrapper."""
    return ISOLATED_VARIABLE in os.environ


if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.execve(sys.argv[1], sys.argv[1:], os.environ | {ISOLATED_VARIABLE: "1"})
