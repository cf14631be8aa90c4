"""Starts child processes that do not outlive their parent, even if it is killed."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

PR_SET_PDEATHSIG = 1


def python_module() -> list[str]:
    """Return the start of a command that runs a module of this same copy of Delta."""
    # Python looks in the working folder first, where something else may be called delta.
    in_checkout = Path(__file__).resolve().parents[1] == Path.cwd()
    return [sys.executable, "-m"] if in_checkout else [sys.executable, "-P", "-m"]


def spawn(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a child in its own process group, so that Ctrl-C reaches the parent alone.

    Call it from a thread that outlives the child: Linux takes that thread for the parent.
    """
    group = None if options.get("start_new_session") else 0
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=group, **options)


def spawn_bound(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start any program as `spawn` does, and have it get SIGTERM if this process dies.

    This function forks, so it must not be called under MPI.
    """
    return spawn(
        command, preexec_fn=partial(end_with_parent, os.getpid(), signal.SIGTERM), **options
    )


def end_with_parent(parent: int, number: signal.Signals) -> None:
    """Have the kernel send the signal `number` to this process when process `parent` ends.

    Call it in the child. The request stays in force across exec.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(number))
    if os.getppid() != parent:  # The parent ended before the request was made.
        os.kill(os.getpid(), number)
