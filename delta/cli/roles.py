"""The three roles, and the command that stands in for a producer that has ended."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import click

from delta.cli.common import (
    Function,
    command,
    config_options,
    realtime_option,
    require_no_run_id,
    run_id_option,
    slow_option,
    watch_option,
)
from delta.config.legacy.translation import RECEIVING, SENDING, Sections
from delta.config.loading import ConfigFile
from delta.config.settings import Config
from delta.runtime.metrics import serve_metrics
from delta.runtime.status_channel import announce
from delta.runtime.status_events import Ready
from delta.runtime.stop import Stop, stop_on_signals

ORIGINAL = "With a config of the original Delta:"

sender_option = click.option("--sender", metavar="NAME", help="Which of the config's senders.")
metrics_option = click.option(
    "--metrics", metavar="[ADDRESS:]PORT", help="Serve Prometheus metrics, by default on loopback."
)


def _original_setting(flag: str, key: str) -> Callable[[Function], Function]:
    return click.option(flag, key, type=int, metavar="N", help=f"The original's processor.{key}.")


def _for(sender: str | None, file: ConfigFile) -> ConfigFile:
    own = [] if sender is None else [f"sender={json.dumps(sender)}"]
    return replace(file, overrides=[*file.overrides, *own])


@contextmanager
def _stoppable(metrics: str | None = None) -> Iterator[Stop]:
    # Unwinding would wait for the very workers that the user has given up on.
    with stop_on_signals(quit_at_once=lambda: os._exit(1)) as stop, serve_metrics(metrics):
        announce(Ready(os.getpid()))
        yield stop


@command
@config_options
@watch_option
@metrics_option
@sender_option
@slow_option
@realtime_option
@click.option("--kstar", is_flag=True, help=f"{ORIGINAL} write transport_rx, not transport_tx.")
def generator(
    file: ConfigFile,
    watch: bool,
    metrics: str | None,
    sender: str | None,
    slow: float,
    realtime: bool,
    kstar: bool,
) -> None:
    """Read a shot and stream it."""
    file = replace(_for(sender, file), sections=Sections(RECEIVING if kstar else SENDING))
    with _stoppable(metrics) as stop:
        from delta.generator.role import run_generator
        from delta.generator.supply import Pace

        if watch:
            from delta.generator.watch import watch_generator

            watch_generator(file, Pace(slow, realtime), stop)
        else:
            run_generator(file.load(), Pace(slow, realtime), stop)


@command
@config_options
@watch_option
@metrics_option
@sender_option
@click.option(
    "--transport_rx", default=RECEIVING, metavar="NAME", help=f"{ORIGINAL} read this section."
)
@click.option(
    "--transport_tx", default=SENDING, metavar="NAME", help=f"{ORIGINAL} write this section."
)
def middleman(
    file: ConfigFile,
    watch: bool,
    metrics: str | None,
    sender: str | None,
    transport_rx: str,
    transport_tx: str,
) -> None:
    """Store the generator's stream on the disk, and forward it to the processor."""
    file = replace(_for(sender, file), sections=Sections(transport_rx, transport_tx))
    with _stoppable(metrics) as stop:
        from delta.middleman.role import run_middleman

        if watch:
            from delta.middleman.watch import watch_middleman

            watch_middleman(file, stop)
        else:
            run_middleman(file.load(may_be_live=True), stop)


@command
@config_options
@watch_option
@metrics_option
@run_id_option
@click.option(
    "--transport", default=RECEIVING, metavar="NAME", help=f"{ORIGINAL} read this section."
)
@_original_setting("--num_queue_threads", "chunks_in_flight")
@_original_setting("--num_ranks_preprocess", "stft_workers")
@_original_setting("--num_ranks_analysis", "kernel_workers")
def processor(
    file: ConfigFile,
    watch: bool,
    metrics: str | None,
    run_id: str | None,
    transport: str,
    **settings: int | None,
) -> None:
    """Analyse the stream and store the results.

    \b
    Under MPI, rank 0 reads and the others work, for both pools or each for one:
      mpiexec -n 9 python -m mpi4py.futures -m delta.processor --config FILE
      mpiexec -n 9 python -m delta.processor --config FILE
    """
    from delta.processor.mpi.launch import join_launch

    if not join_launch():
        return
    flagged = [f"processor.{key}={n}" for key, n in settings.items() if n is not None]
    file = replace(file, overrides=[*flagged, *file.overrides], sections=Sections(transport))
    with _stoppable(metrics) as stop:
        from delta.processor.role import run_processor

        if watch:
            from delta.processor.watch import watch_processor

            require_no_run_id(run_id)
            watch_processor(file, _draw_frames, stop)
        else:
            config = file.load(may_be_live=True)
            _draw_frames(config, run_processor(config, run_id, stop), stop)


def _draw_frames(config: Config, run_id: str, stop: Stop) -> None:
    if config.frames:
        from delta.view.image_files import write_frames

        write_frames(config, run_id, stop)


@command
@config_options
@sender_option
def flush(file: ConfigFile, sender: str | None) -> None:
    """Send what a live producer has left in its spool."""
    with _stoppable() as stop:
        from delta.live.flush import flush

        flush(_for(sender, file).load(may_be_live=True), stop)
