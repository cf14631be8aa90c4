"""The three roles, and the command that stands in for a producer that has ended."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from delta.bulletins import Ready
from delta.cli.common import command, config_options, realtime_option, run_id_option, slow_option
from delta.config.loading import ConfigFile
from delta.progress import announce
from delta.stop import Stop, stop_on_signals


@contextmanager
def _stoppable() -> Iterator[Stop]:
    # Unwinding would wait for the very workers that the user has given up on.
    with stop_on_signals(quit_at_once=lambda: os._exit(1)) as stop:
        announce(Ready(os.getpid()))
        yield stop


@command
@config_options
@slow_option
@realtime_option
def generator(file: ConfigFile, slow: float, realtime: bool) -> None:
    """Read a shot and stream it."""
    with _stoppable() as stop:
        from delta.generator.role import run_generator
        from delta.generator.supply import Pace

        run_generator(file.load(), Pace(slow, realtime), stop)


@command
@config_options
def middleman(file: ConfigFile) -> None:
    """Store the generator's stream on the disk, and forward it to the processor."""
    with _stoppable() as stop:
        from delta.middleman.role import run_middleman

        run_middleman(file.load(may_be_live=True), stop)


@command
@config_options
@run_id_option
def processor(file: ConfigFile, run_id: str | None) -> None:
    """Analyse the stream and store the results.

    \b
    Under MPI, rank 0 reads and the others work:
      mpiexec -n 9 python -m mpi4py.futures -m delta.processor --config FILE
    """
    from delta.processor.launch import exit_without_abort

    exit_without_abort()
    with _stoppable() as stop:
        from delta.processor.role import run_processor

        run_processor(file.load(may_be_live=True), run_id, stop)


@command
@config_options
def flush(file: ConfigFile) -> None:
    """Send what a live producer has left in its spool."""
    with _stoppable() as stop:
        from delta.live.flush import flush

        flush(file.load(may_be_live=True), stop)
