"""The program that kills a role in which Python no longer runs. `delta.runtime.watchdog` starts it.

Compiled code that holds the GIL stops every thread and signal handler of a process, so only another
process can act. This one imports nothing of Delta, so that it is small and starts at once.
"""

import math
import os
import select
import signal
import sys
import time
from contextlib import suppress

TICK_S = 0.25
# Work that takes longer than this is named in the log.
OVERDUE_AFTER_S = 20.0
# Slurm kills a job 30 s after its SIGTERM.
KILL_AFTER_SIGNAL_S = 24.0
# A terminal, a launcher and a batch system may each deliver the same signal.
SAME_SIGNAL_WITHIN_S = 1.0
NOTE_BYTES = 4096


def watch(role: str, pid: int, signals: int, note_file: int) -> None:
    """Follow the process `pid` until it ends, or kill it.

    The pipe `signals` has a byte for each signal that the process gets. The process keeps changing
    the note in `note_file`, which is a count, a time limit, the work in progress and a remedy.
    """

    def log(level: str, message: str) -> None:
        with suppress(OSError):
            os.write(2, f"{time.strftime('%H:%M:%S')} {role}: {level}: {message}\n".encode())

    last_note = b""
    silent_s = 0.0
    has_warned = False
    first_signal_at = kill_at = math.inf
    while os.getppid() == pid:
        if select.select([signals], [], [], TICK_S)[0]:
            if not (numbers := set(os.read(signals, 64))):
                return
            now = time.monotonic()
            if numbers & {signal.SIGTERM, signal.SIGHUP}:
                kill_at = min(kill_at, now + KILL_AFTER_SIGNAL_S)
            if numbers & {signal.SIGTERM, signal.SIGINT}:
                if now > first_signal_at + SAME_SIGNAL_WITHIN_S:
                    kill_at = min(kill_at, now + 1)  # The role ends itself first, if it can.
                first_signal_at = min(first_signal_at, now)
            continue

        note = os.pread(note_file, NOTE_BYTES, 0).partition(b"\0")[0]
        if note != last_note:
            last_note, silent_s, has_warned = note, 0.0, False
        elif not is_suspended(pid):
            silent_s += TICK_S  # Ticks are counted, because this process may be suspended too.
        limit_s, work, remedy = math.inf, "", ""
        if silent_s:  # Otherwise the note may be half written.
            _, limit, work, remedy = note.decode(errors="replace").split("\n")
            limit_s = float(limit)

        if time.monotonic() > kill_at:
            doing = f", in {work}" if work else ""
            log("error", f"killed, since it did not end after a signal{doing}: start it again")
        elif work and silent_s > limit_s:
            log("error", f"killed after {silent_s:.0f} s without an answer, in {work}: {remedy}")
        else:
            if work and silent_s > OVERDUE_AFTER_S and not has_warned:
                has_warned = True
                log("warning", f"overdue, with no answer for {silent_s:.0f} s: {work}")
            continue
        os.kill(pid, signal.SIGKILL)
        return


def is_suspended(pid: int) -> bool:
    """Return whether a signal or a debugger has stopped a process, as far as Linux tells."""
    with suppress(OSError), open(f"/proc/{pid}/stat") as stat:  # noqa: PTH123  (a slow import)
        return stat.read().rpartition(")")[2].split()[0] in "Tt"
    return False


if __name__ == "__main__":
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    watch(sys.argv[1], *map(int, sys.argv[2:]))
