"""Measures time for a time limit, leaving out the time for which the process was suspended."""

import time

MAX_TICK_S = 1.0


class Stopwatch:
    """The seconds for which this process has been awake. Read it several times a second.

    A longer gap between two readings counts only as far as the process used the CPU in it, as it
    does while another thread holds the GIL.
    """

    def __init__(self) -> None:
        self._elapsed_s = 0.0
        self._wall_s = time.monotonic()
        self._cpu_s = time.process_time()

    def read(self) -> float:
        """Return the seconds since the start."""
        wall_s, cpu_s = time.monotonic(), time.process_time()
        gap_s = wall_s - self._wall_s
        self._elapsed_s += gap_s if gap_s < MAX_TICK_S else min(gap_s, cpu_s - self._cpu_s)
        self._wall_s, self._cpu_s = wall_s, cpu_s
        return self._elapsed_s
