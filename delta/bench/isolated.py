"""Runs a command in a network namespace that has loopback alone, since SST listens everywhere."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

from delta.runtime.child_processes import python_module
from delta.runtime.machine import find_program

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
VARIABLE = "DELTA_LOOPBACK_ONLY"


def isolating() -> list[str] | None:
    """What to put before a command. None where this user may make no namespace."""
    if (unshare := find_program("unshare")) is None:
        return None
    words = [unshare, "--map-root-user", "--net", *python_module(), "delta.bench.isolated"]
    trial = subprocess.run([*words, sys.executable, "-c", ""], capture_output=True, check=False)
    return None if trial.returncode else words


def is_isolated() -> bool:
    return VARIABLE in os.environ


if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.execve(sys.argv[1], sys.argv[1:], os.environ | {VARIABLE: "1"})
