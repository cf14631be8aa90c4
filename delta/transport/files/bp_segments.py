"""The segments of a BP stream. Each sender that starts adds one, and never touches an old one."""

from collections.abc import Callable, Iterator
from pathlib import Path

from delta.model import messages
from delta.runtime.stop import Stop
from delta.transport.adios.engine import Bytes, EndOfFileError, Engine, Step
from delta.transport.adios.pool import EnginePool

LOOK_EVERY_S = 0.25


def segment_path(file: Path, number: int) -> Path:
    return file / f"resumed-{number}.bp" if number else file


def read_segment(
    engines: EnginePool, segment: Path, stop: Stop, is_over: Callable[[], bool]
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
