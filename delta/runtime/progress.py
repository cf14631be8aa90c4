"""Logging and progress: a bar on a terminal, plain lines in a batch log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from delta.runtime.status_events import Progressed, StatusEvent, encode_event, is_supervised

LINE_EVERY_S = 5.0

ProgressCallback = Callable[[int, int], None]
log = logging.getLogger("delta")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        record.level = level
        # Looked up each time, since a progress bar stands in for sys.stderr while it shows.
        print_line(self.format(record))


def print_line(line: str) -> None:
    try:
        sys.stderr.write(line + "\n")
        sys.stderr.flush()
    except OSError:  # the terminal has gone; stopping cleanly matters more than the line
        pass


def announce(news: StatusEvent) -> None:
    if is_supervised():
        print_line(encode_event(news))


def start_logging(role: str) -> None:
    handler = _Handler()
    handler.setFormatter(logging.Formatter(f"%(asctime)s {role}: %(level)s%(message)s", "%H:%M:%S"))
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    log.propagate = False


@contextmanager
def progress(label: str, unit: str | None = "chunks") -> Iterator[ProgressCallback]:
    """Yields a function to call with the work done and its total. Without a unit, it shows %."""
    if is_supervised():
        yield lambda done, total: print_line(encode_event(Progressed(done, total)))
    elif sys.stderr.isatty():
        with _bar(label, unit) as report:
            yield report
    else:
        yield _lines(label, unit)


def _lines(label: str, unit: str | None) -> ProgressCallback:
    last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= LINE_EVERY_S:
            last = time.monotonic()
            log.info("%s %s", label, f"{done} of {total} {unit}" if unit else f"{done / total:.0%}")

    return report


@contextmanager
def _bar(label: str, unit: str | None) -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), *[MofNCompleteColumn()] * bool(unit))
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
