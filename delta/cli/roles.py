"""The commands of the three roles, and `flush`, which sends what a live producer has left."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import click

from delta.cli.common import (
    command,
    config_options,
    realtime_option,
    require_no_run_id,
    run_id_option,
    sender_option,
    slow_option,
    watch_option,
)
from delta.config.legacy.flags import generator_flags, middleman_flags, processor_flags
from delta.config.legacy.transport import HopSections
from delta.config.loading import ConfigFile
from delta.config.settings import Config
from delta.runtime.machine import reuse_freed_memory
from delta.runtime.metrics import serve_metrics
from delta.runtime.progress import start_logging
from delta.runtime.status_channel import announce
from delta.runtime.status_events import Delivered, Ready
from delta.runtime.stop import Stop, stop_on_signals
from delta.runtime.watchdog import WATCHDOG

metrics_option = click.option(
    "--metrics", metavar="[ADDRESS:]PORT", help="Serve Prometheus metrics, by default on loopback."
)


def _with_sender(file: ConfigFile, sender: str | None) -> ConfigFile:
    if sender is None:
        return file
    return replace(file, overrides=[*file.overrides, f"sender={json.dumps(sender)}"])


@contextmanager
def running_role(metrics: str | None = None) -> Iterator[Stop]:
    """Handle signals, serve the metrics, and then tell the supervisor that the role is ready."""
    role = click.get_current_context().command.name or "role"
    reuse_freed_memory()
    with (
        # A second signal exits at once. An exception would wait for the workers on its way out.
        stop_on_signals(quit_at_once=lambda: os._exit(1)) as stop,
        WATCHDOG.guarding(role, stop),
        serve_metrics(metrics),
    ):
        announce(Ready(os.getpid()))
        yield stop


@command
@config_options
@watch_option
@metrics_option
@sender_option
@slow_option
@realtime_option
@generator_flags
def generator(
    file: ConfigFile,
    watch: bool,
    metrics: str | None,
    sender: str | None,
    slow: float,
    realtime: bool,
    sections: HopSections,
) -> None:
    """Read a shot and stream it."""
    file = replace(_with_sender(file, sender), sections=sections)
    with running_role(metrics) as stop:
        from delta.generator.role import run_generator
        from delta.generator.source_supplier import Pacing

        if watch:
            from delta.generator.watch import watch_generator

            watch_generator(file, Pacing(slow, realtime), stop)
        else:
            run_generator(file.load(), Pacing(slow, realtime), stop)


@command
@config_options
@watch_option
@metrics_option
@sender_option
@middleman_flags
def middleman(
    file: ConfigFile, watch: bool, metrics: str | None, sender: str | None, sections: HopSections
) -> None:
    """Store the generator's stream on the disk, and forward it to the processor."""
    file = replace(_with_sender(file, sender), sections=sections)
    with running_role(metrics) as stop:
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
    "--receiver",
    type=click.IntRange(0),
    metavar="K",
    help="Which of the config's receivers this is, from 0.",
)
@processor_flags
def processor(
    file: ConfigFile,
    watch: bool,
    metrics: str | None,
    run_id: str | None,
    receiver: int | None,
    sections: HopSections,
    overrides: list[str],
) -> None:
    """Analyse the stream and store the results.

    \b
    Under MPI, rank 0 reads and the others work, for both pools or each for one:
      mpiexec -n 9 python -m mpi4py.futures -m delta.processor --config FILE
      mpiexec -n 9 python -m delta.processor --config FILE
    Without --receiver, the second form divides its ranks among the config's receivers.
    """
    from delta.processor.mpi.launch import join_launch, launched_receiver

    file = replace(file, overrides=[*overrides, *file.overrides], sections=sections)

    def count_receivers() -> int:
        from delta.watch.shot_files import ANY_SHOT

        config = (replace(file, shot=ANY_SHOT) if watch else file).load(may_be_live=True)
        return config.receivers if receiver is None and config.receiver is None else 1

    if not join_launch(count_receivers):
        return
    if (number := launched_receiver() if receiver is None else receiver) is not None:
        start_logging(f"processor {number}")
        file = replace(file, overrides=[*file.overrides, f"receiver={number}"])
    with running_role(metrics) as stop:
        from delta.processor.role import run_processor

        if watch:
            from delta.processor.watch import watch_processor

            require_no_run_id(run_id)
            watch_processor(file, draw_frames, stop)
        else:
            config = file.load(may_be_live=True)
            run_id = run_processor(config, run_id, stop)
            draw_frames(config, run_id, stop)
    announce(Delivered())  # Its exit status does not tell, since a plug-in can exit with 0.


def draw_frames(config: Config, run_id: str, stop: Stop) -> None:
    """Write the image files that the config's `frames` asks for, if any."""
    if config.frames and not config.receiver:
        from delta.view.image_files import write_frames

        write_frames(config, run_id, stop)


@command
@config_options
@sender_option
def flush(file: ConfigFile, sender: str | None) -> None:
    """Send what a live producer has left in its spool."""
    with running_role() as stop:
        from delta.live.flush import flush

        flush(_with_sender(file, sender).load(may_be_live=True), stop)
