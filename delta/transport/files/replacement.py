"""Makes room for a changed shot's stream under `--watch`, and lets its receiver notice that."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from delta.runtime.files import write_durably

log = logging.getLogger(__name__)


def set_aside(folder: Path) -> None:
    """Rename a stream's folder, and leave a new mark for the one that takes its place."""
    mark = str(time.time_ns())
    aside = folder.rename(folder.with_name(f"{folder.name}.replaced-{mark}"))
    write_durably(_mark_file(folder), mark.encode())
    log.warning("the shot has changed, so its earlier stream is moved to %s", aside)


def replacement_mark(folder: Path) -> str:
    """Return a text that changes whenever the folder's stream is replaced, and is empty before."""
    with suppress(OSError):
        return _mark_file(folder).read_text(errors="replace")
    return ""


def _mark_file(folder: Path) -> Path:
    """Return the mark's path. It is beside the folder, since ADIOS2 empties one that it opens."""
    return folder.with_name(f".{folder.name}.replaced")
