"""What the commands share: options, the handling of errors, and the printing of tables."""

import atexit
import functools
import gc
import logging
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from delta.config.documents import check_size_limits, parse_value
from delta.config.legacy.flags import RUN_ID_FLAG
from delta.config.loading import ConfigFile
from delta.config.placement import AFFINITY_GROUPS
from delta.errors import DeltaError, InputError, PeerError, ShortWindowError, StoppedError
from delta.runtime.progress import start_logging
from delta.runtime.status_channel import announce
from delta.runtime.status_events import Failed

log = logging.getLogger(__name__)

Function = Callable[..., None]


class Command(click.Command):
    """A command that turns an expected failure into one message and an exit status."""

    def __init__(self, name: str, **options: Any) -> None:
        options["context_settings"] = {"help_option_names": ["-h", "--help"]}
        super().__init__(name, **options)

    def invoke(self, ctx: click.Context) -> None:
        """Start the log, and run the command."""
        sender = re.sub(r"\W", "", ctx.params.get("sender") or "")
        start_logging(f"{self.name} {sender}".rstrip())
        # Without this, Python's last garbage collection takes up to a quarter of a second.
        atexit.register(gc.freeze)
        try:
            super().invoke(ctx)
        except DeltaError as error:
            is_secondary = isinstance(error, PeerError | StoppedError)
            message = str(error)
            if isinstance(error, ShortWindowError):
                message = str(error.with_argument("--nfft %d"))
            # A supervisor shows one message for all its roles.
            if not announce(Failed(message, error.exit_status, is_secondary)):
                log.error("%s", message)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            log.error("interrupted by Ctrl-C")
            ctx.exit(1)


def command(function: Function) -> Command:
    """Turn a function into a `Command`."""
    # The decorator is made anew each time, because a reused one keeps the first function's help.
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
    """Add --config, --shot and --set to a command, and pass them as `file`, a `ConfigFile`."""

    @click.option("--config", required=True, type=Path, metavar="FILE", help="JSON or YAML.")
    @shot_option
    @set_option
    @functools.wraps(function)
    def with_file(config: Path, shot: int | None, overrides: tuple[str, ...], **rest: Any) -> None:
        function(file=ConfigFile(config, overrides, shot), **rest)

    return with_file


def _validate_seconds(_context: click.Context, _option: click.Parameter, value: float) -> float:
    if not (value >= 0 and math.isfinite(value)):
        raise click.BadParameter("give a number of seconds, 0 or more")
    return value


def _parse_steps(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    steps = None if text is None else parse_value(text)
    try:
        check_size_limits(steps)
    except InputError as error:
        raise click.BadParameter(str(error)) from None
    return steps


preprocess_option = click.option(
    "--preprocess",
    callback=_parse_steps,
    metavar="STEPS",
    help="Filters as in a config, in place of the run's: '[{kind: lowpass, cutoff_hz: 5e4}]'.",
)
slow_option = click.option(
    "--slow",
    default=0.0,
    callback=_validate_seconds,
    metavar="SECONDS",
    help="Wait between chunks.",
)
realtime_option = click.option(
    "--realtime", is_flag=True, help="Send no faster than the shot was recorded."
)
run_id_option = click.option(
    "--run-id",
    RUN_ID_FLAG,
    metavar="ID",
    help="The run's name, by default the shot and the time. A used one is resumed.",
)
watch_option = click.option("--watch", is_flag=True, help="Serve one shot after another.")
sender_option = click.option("--sender", metavar="NAME", help="Which of the config's senders.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def roles_option(help_text: str) -> Callable[[Function], Function]:
    """Return the repeatable option --role, which is passed as `roles`."""
    choices = click.Choice(list(AFFINITY_GROUPS))
    return click.option("--role", "roles", multiple=True, type=choices, help=help_text)


def require_no_run_id(run_id: str | None) -> None:
    """Refuse --run-id in a command that was given --watch."""
    if run_id is not None:
        raise InputError("with --watch each run is named after its shot: remove --run-id")


@contextmanager
def warnings_in_log() -> Iterator[None]:
    """Show each of Python's warnings once, as a line of the log without the code that gave it."""
    log_once = functools.cache(lambda text: log.warning("%s", text))
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_where, **_options: log_once(str(message))
        yield


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Print rows as plain aligned columns, which read the same in a terminal, a log and a pipe."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def printable(text: str) -> str:
    """Escape control characters, so that a name from a file cannot control the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
