"""Remembers the tasks that have crashed or hung, so that a processor does not repeat them."""

from delta.processor.faults import TIMEOUT_KEY
from delta.processor.isolation import LostTaskError
from delta.processor.job import Job

# An analysis that hangs on this many chunks from the shot's start is not tried on the others.
FIRST_CHUNKS = 5


class LostTasks:
    """The errors of such tasks. Under `--watch`, a shot with a failed chunk may be offered again.

    A new process, or another time limit, tries them again.
    """

    def __init__(self) -> None:
        self._errors: dict[tuple[str, float, int, str], LostTaskError] = {}

    def __bool__(self) -> bool:
        return bool(self._errors)

    def add(self, job: Job, chunk: int, output: str, error: LostTaskError) -> None:
        """Note the error of the task that computes this output first."""
        self._errors[job.run_id, job.timeout_s, chunk, output] = error

    def find(self, job: Job, chunk: int, output: str) -> LostTaskError | None:
        """Return the error with which a task fails without a try, or None if it is to run."""

        def error_of(index: int) -> LostTaskError | None:
            return self._errors.get((job.run_id, job.timeout_s, index, output))

        if error := error_of(chunk):
            return error
        if all(TIMEOUT_KEY in str(error_of(index)) for index in range(FIRST_CHUNKS)):
            return LostTaskError(
                f"{output} was not tried, since it exceeded {TIMEOUT_KEY} on each of the first "
                f"{FIRST_CHUNKS} chunks: mend it or raise the limit, and resume the run"
            )
        return None
