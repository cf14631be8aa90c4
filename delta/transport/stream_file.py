"""A file hop's folder. A sender that starts again adds a segment, and never touches an old one."""

from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from delta import messages
from delta.stop import Stop
from delta.transport.engine import Bytes, EndOfFileError, Engine, Engines, Step

MANIFEST = "delta-stream.json"
LOOK_EVERY_S = 0.25


class Manifest(Struct, frozen=True):
    n_segments: int = 0  # that have their header on the disk
    heartbeat: float = 0.0  # Unix time
    last_words: str | None = None  # of a sender that stopped early


def read_manifest(file: Path) -> Manifest | None:
    try:
        return msgspec.json.decode((file / MANIFEST).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError):
        return None


def segment_path(file: Path, number: int) -> Path:
    return file / f"resumed-{number}.bp" if number else file


def read_segment(
    engines: Engines, segment: Path, stop: Stop, is_over: Callable[[], bool]
) -> Iterator[Step | None]:
    """Its steps, and None now and then while there is none. A killed writer leaves no end."""
    with engines.fresh() as engine:
        engine.open(write=False, file=segment)
        engine.reply(stop)
        was_over = is_over()
        try:
            while (step := _next_step(engine, stop)) or not was_over:
                if step is None:
                    was_over = is_over()  # before one more look, so that no step is missed
                yield step and (messages.decode(step[0]), step[1])
        except EndOfFileError:
            return


def _next_step(engine: Engine, stop: Stop) -> tuple[bytes, Bytes] | None:
    engine.start_get(LOOK_EVERY_S)
    return engine.got(stop)
