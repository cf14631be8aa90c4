"""Makes room for a changed shot's stream under `--watch`, and lets its receiver notice that."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from delta.runtime.files import make_folder, write_durably

log = logging.getLogger(__name__)

MARK_FILE = ".replaced"


def set_aside(folder: Path) -> None:
    """Rename a stream's folder, and put one in its place that has only a new mark."""
    mark = str(time.time_ns())
    aside = folder.rename(folder.with_name(f"{folder.name}.replaced-{mark}"))
    make_folder(folder)
    write_durably(folder / MARK_FILE, mark.encode())
    log.warning("the shot has changed, so its earlier stream is moved to %s", aside)


def replacement_mark(folder: Path) -> str:
    """Return a text that changes whenever the folder's stream is replaced, and is empty before."""
    with suppress(OSError):
        return (folder / MARK_FILE).read_text(errors="replace")
    return ""
