"""The segments of a BP stream. Each sender that starts adds one, and never touches an old one."""

from collections.abc import Callable, Iterator
from pathlib import Path

from delta.model import messages
from delta.runtime.stop import Stop
from delta.transport.adios.engine import Bytes, EndOfFileError, Engine, Step
from delta.transport.adios.pool import EnginePool

POLL_INTERVAL_S = 0.25


def segment_path(file: Path, number: int) -> Path:
    """Return the path of a stream's segment. The first one is the stream's folder itself."""
    return file / f"resumed-{number}.bp" if number else file


def read_segment(
    engines: EnginePool, segment: Path, stop: Stop, is_finished: Callable[[], bool]
) -> Iterator[Step | None]:
    """Yield a segment's steps, with None now and then while there is no new one.

    A writer that is killed leaves no end, so `is_finished` says when to stop waiting for steps.
    """
    with engines.acquire() as engine:
        engine.open(write=False, file=segment)
        engine.await_reply(stop)
        was_finished = is_finished()
        try:
            while (step := _next_step(engine, stop)) or not was_finished:
                if step is None:
                    # One more read follows this check, so that no step is missed.
                    was_finished = is_finished()
                yield step and (messages.decode(step[0]), step[1])
        except EndOfFileError:
            return


def _next_step(engine: Engine, stop: Stop) -> tuple[bytes, Bytes] | None:
    engine.start_get(POLL_INTERVAL_S)
    return engine.finish_get(stop)
