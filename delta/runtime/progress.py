"""Shows log messages and progress: a bar on a terminal, and plain lines in a batch log."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from delta.runtime.status_channel import announce, is_supervised
from delta.runtime.status_events import Progressed

LOG_INTERVAL_S = 5.0
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

# It is called with the amount of work done and the total amount.
ProgressCallback = Callable[[int, int], None]
log = logging.getLogger("delta")


class _StderrHandler(logging.Handler):
    """A log handler that names the level only for warnings and errors.

    A message may quote a peer or a file. So control characters are escaped and further lines are
    indented, and no such text can steer the terminal or pass for a line of Delta's own.
    """

    def emit(self, record: logging.LogRecord) -> None:
        record.level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        text = CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], self.format(record))
        print_line(re.sub(r"\n(?=\S)", "\n  ", text))


def print_line(line: str) -> None:
    """Write a line to the standard error stream, and ignore a failure to do so.

    `sys.stderr` is looked up on each call, because a progress bar replaces it while it shows.
    """
    with suppress(OSError):  # The terminal has gone. A clean stop matters more than the line.
        sys.stderr.write(line + "\n")
        sys.stderr.flush()


def start_logging(role: str) -> None:
    """Send Delta's log to the standard error stream, with the time and `role` on each line."""
    handler = _StderrHandler()
    handler.setFormatter(logging.Formatter(f"%(asctime)s {role}: %(level)s%(message)s", "%H:%M:%S"))
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    log.propagate = False


@contextmanager
def progress(label: str, unit: str | None = "chunks") -> Iterator[ProgressCallback]:
    """Yield a function to call with the work done and its total.

    The progress goes to the supervisor if there is one, else to a bar on a terminal, else to the
    log. With `unit` None, it is shown as a percentage.
    """
    if is_supervised():
        yield _send_progress
    elif sys.stderr.isatty():
        with _progress_bar(label, unit) as report:
            yield report
    else:
        yield _log_progress(label, unit)


def _send_progress(done: int, total: int) -> None:
    announce(Progressed(done, total))


def _log_progress(label: str, unit: str | None) -> ProgressCallback:
    """Return a progress callback that logs a line at most every `LOG_INTERVAL_S`."""
    logged_at = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal logged_at
        if time.monotonic() - logged_at >= LOG_INTERVAL_S:
            logged_at = time.monotonic()
            log.info("%s %s", label, f"{done} of {total} {unit}" if unit else f"{done / total:.0%}")

    return report


@contextmanager
def _progress_bar(label: str, unit: str | None) -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = list(Progress.get_default_columns())
    if unit:
        columns.append(MofNCompleteColumn())
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
