"""Tells a fault of the machine, which must stop a run, from that of a chunk, which must not."""

import errno
import re
import threading
import traceback
from collections.abc import Mapping

from delta.analysis.shot_plan import ShotPlan
from delta.errors import DeltaError, MachineError
from delta.storage import Store
from delta.storage.ledger import Entry

# By these words, a stored reason tells of a task that crashed, hung or ran out of memory.
CRASHED = "crashed its worker"
TIMEOUT_KEY = "processor.task_timeout_s"
OUT_OF_MEMORY = "the kernel killed it for lack of memory"

MACHINE_ERRNOS = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ESTALE),
    *(errno.ENOMEM, errno.EMFILE, errno.ENFILE),
}
# The loader's errors have no number, and GPU libraries share no class of error.
LIBRARY_FAULT = re.compile(r"\.(so|dylib)\b|shared object|(load|find) .*library", re.I)
GPU_FAULT = re.compile(r"\b(cupy|cuda(_|error|runtime|driver|\b)|cublas|cufft|nvrtc)", re.I)

# So many chunks in a row that fail alike show a fault of the machine.
FAILURES_IN_A_ROW = 3
WAIT_FOR_NEXT_CHUNKS_S = 5.0


def is_machine_fault(error: BaseException) -> bool:
    """Return whether an error tells of a missing library, a failing disk or a failing GPU."""
    if isinstance(error, ImportError):
        return True
    if isinstance(error, OSError):
        frames = traceback.walk_tb(error.__traceback__)
        is_in_import = any(frame.f_code.co_name == "<module>" for frame, _ in frames)
        if is_in_import or error.errno in MACHINE_ERRNOS or LIBRARY_FAULT.search(str(error)):
            return True
    is_ours = isinstance(error, DeltaError)
    text = str(error) if isinstance(error, RuntimeError) else ""
    if GPU_FAULT.search(f"{type(error).__module__} {type(error).__name__} {text}"):
        return True
    cause = error.__cause__ or (error.__context__ if is_ours else None)
    return cause is not None and is_machine_fault(cause)


def machine_error(cause: str) -> MachineError:
    """Return the error that stops a run for a fault of the machine."""
    return MachineError(f"{cause}: mend that, and resume the run")


def tells_of_lost_worker(reason: str | None) -> bool:
    """Return whether the reason of a chunk or a run is a task that crashed or did not return."""
    return reason is not None and (CRASHED in reason or TIMEOUT_KEY in reason)


def needs_isolation(store: Store, run_id: str) -> bool:
    """Return whether a task may have ended a run's last processor. Ask before taking it over."""
    state = store.state(run_id)
    if state.status == "running" or tells_of_lost_worker(state.reason):
        return True
    return any(tells_of_lost_worker(entry.reason) for entry in store.entries(run_id))


class FailureStreak:
    """Judges by the next chunks whether a failure is the chunk's own. Threads may share one.

    That is in doubt if memory ran out, or if Delta's own analyses failed and no result is left.
    A chunk that has failed before is not judged again, since a resume tries those in a row.
    """

    def __init__(self, shot: ShotPlan, earlier_entries: Mapping[int, Entry]) -> None:
        self._earlier_entries = earlier_entries
        batches = shot.plan.batches
        self._plugins = {each.outputs[0].name for each in batches if each.is_users_code}
        self._analyses = {output.name for output in shot.plan.outputs}
        self._streak: list[int] = []
        self._error: MachineError | None = None
        self._changed = threading.Condition()

    def judge(self, entry: Entry) -> None:
        """Take a chunk's entry. Raise MachineError if it must not be written, nor acked."""
        earlier = self._earlier_entries.get(entry.chunk)
        if earlier and earlier.fate == entry.fate == "failed":
            return
        with self._changed:
            if not self._is_in_doubt(entry):
                if entry.fate != "skipped":
                    self._streak = []
                    self._changed.notify_all()
                return
            streak = self._streak
            streak.append(entry.chunk)
            if len(streak) >= FAILURES_IN_A_ROW and not self._error:
                cause = f"{len(streak)} chunks in a row have failed ({entry.reason})"
                self._error = machine_error(cause)
                self._changed.notify_all()
            self._changed.wait_for(
                lambda: self._error or self._streak is not streak, WAIT_FOR_NEXT_CHUNKS_S
            )
            if self._error:
                raise self._error

    def _is_in_doubt(self, entry: Entry) -> bool:
        if entry.fate != "failed":
            return False
        reason = entry.reason or ""
        is_none_left = not any(map(entry.has, self._analyses))
        own = set(entry.failed_analyses) - self._plugins
        is_general = is_none_left and len(own) > 1 and "precision" not in reason
        return is_general or "MemoryError" in reason or OUT_OF_MEMORY in reason
