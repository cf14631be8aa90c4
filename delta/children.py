"""Child processes that do not outlive their parent, even one that is killed."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

PR_SET_PDEATHSIG = 1


def spawn(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a child in its own process group, so that Ctrl-C reaches the parent alone.

    Call it from a thread that outlives the child: Linux takes that thread for the parent.
    """
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0, **options)


def end_with_parent(parent: int, by: signal.Signals) -> None:
    """In the child: have the kernel send `by` when process `parent` ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(by))
    if os.getppid() != parent:  # it ended before we asked
        os.kill(os.getpid(), by)
