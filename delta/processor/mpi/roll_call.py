"""Lets rank 0 ask the worker ranks what they are doing. Nothing is sent while tasks are quick."""

import atexit
import threading
import time

from mpi4py import MPI

from delta.processor.mpi.remote_arena import ROOT
from delta.processor.mpi.world import world
from delta.runtime.watchdog import WATCHDOG, Step
from delta.runtime.watchdog_process import TICK_S

# These message tags follow those of ranks.py.
QUESTION_TAG = 7
ANSWER_TAG = 8
ANSWER_WITHIN_S = 2.0


def answer_roll_calls() -> None:
    """On a worker rank, answer rank 0 from a thread until the process exits."""
    done = threading.Event()

    def answer() -> None:
        while not done.wait(TICK_S):
            if question := world().improbe(ROOT, QUESTION_TAG):
                question.recv()
                world().send(WATCHDOG.steps(), ROOT, ANSWER_TAG)

    thread = threading.Thread(target=answer, name="roll call", daemon=True)
    thread.start()
    atexit.register(thread.join)  # No thread may be in MPI when that ends.
    atexit.register(done.set)


class RollCall:
    """Rank 0's questions to the worker ranks, of which each has at most one to answer."""

    def __init__(self) -> None:
        self._questions: dict[int, tuple[float, MPI.Request]] = {}
        self._answers: dict[int, dict[int, Step]] = {}

    def ask(self, now: float) -> None:
        """Ask every rank that has answered its last question."""
        for rank in range(1, world().size):
            if rank not in self._questions:
                request = world().isend(None, rank, QUESTION_TAG)
                self._questions[rank] = now, request

    def answers(self) -> dict[int, dict[int, Step]]:
        """Return the steps that each rank has last reported, without waiting."""
        status = MPI.Status()
        while answer := world().improbe(MPI.ANY_SOURCE, ANSWER_TAG, status):
            self._answers[status.source] = answer.recv()
            self._questions.pop(status.source)[1].wait()
        return self._answers

    def silences(self, now: float) -> dict[int, float]:
        """Return the ranks whose answers are late, each with the seconds since it was asked."""
        waits = {rank: now - asked_at for rank, (asked_at, _) in self._questions.items()}
        return {rank: wait_s for rank, wait_s in waits.items() if wait_s > ANSWER_WITHIN_S}

    def close(self) -> None:
        """Receive the answers that are on their way, since MPI must end with no message left."""
        deadline = time.monotonic() + ANSWER_WITHIN_S
        while self._questions and time.monotonic() < deadline:
            time.sleep(0.01)
            self.answers()
