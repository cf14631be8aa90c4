"""Options that commands share, and how every command fails."""

import atexit
import functools
import gc
import logging
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from delta.config.loading import ConfigFile
from delta.errors import DeltaError, InputError, PeerError, StoppedError
from delta.runtime.progress import print_line, start_logging
from delta.runtime.status_events import Failed, encode_event, is_supervised

log = logging.getLogger(__name__)

Function = Callable[..., None]


class Command(click.Command):
    """An expected failure is one message and an exit status, with no traceback."""

    def __init__(self, name: str, **options: Any) -> None:
        options["context_settings"] = {"help_option_names": ["-h", "--help"]}
        super().__init__(name, **options)

    def invoke(self, ctx: click.Context) -> None:
        sender = re.sub(r"\W", "", ctx.params.get("sender") or "")
        start_logging(f"{self.name} {sender}".rstrip())
        atexit.register(gc.freeze)  # or Python's last collection takes up to a quarter of a second
        try:
            super().invoke(ctx)
        except DeltaError as error:
            if is_supervised():
                is_echo = isinstance(error, PeerError | StoppedError)
                print_line(encode_event(Failed(str(error), error.exit_status, is_echo)))
            else:
                log.error("%s", error)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            log.error("interrupted by Ctrl-C")
            ctx.exit(1)


def command(function: Function) -> Command:
    # A decorator of click's that is used twice keeps the first function's help.
    return click.command(cls=Command)(function)


shot_option = click.option(
    "--shot", type=click.IntRange(0), metavar="N", help="Replace the config's shot."
)
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Replace one setting, as in --set stft.nfft=1024. Repeatable.",
)


def config_options(function: Function) -> Function:
    """Passes `file`, a ConfigFile."""

    @click.option("--config", required=True, type=Path, metavar="FILE", help="JSON or YAML.")
    @shot_option
    @set_option
    @functools.wraps(function)
    def with_file(config: Path, shot: int | None, overrides: tuple[str, ...], **rest: Any) -> None:
        function(file=ConfigFile(config, overrides, shot), **rest)

    return with_file


def _seconds(_context: click.Context, _option: click.Parameter, value: float) -> float:
    if not (value >= 0 and math.isfinite(value)):
        raise click.BadParameter("give a number of seconds, 0 or more")
    return value


slow_option = click.option(
    "--slow", default=0.0, callback=_seconds, metavar="SECONDS", help="Wait between chunks."
)
realtime_option = click.option(
    "--realtime", is_flag=True, help="Send no faster than the shot was recorded."
)
run_id_option = click.option(
    "--run-id",
    "--run_id",
    metavar="ID",
    help="The run's name, by default the shot and the time. A used one is resumed.",
)
watch_option = click.option("--watch", is_flag=True, help="Serve one shot after another.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def require_no_run_id(run_id: str | None) -> None:
    if run_id is not None:
        raise InputError("with --watch each run is named after its shot: remove --run-id")


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Plain aligned columns, which read the same in a terminal, a log and a pipe."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
