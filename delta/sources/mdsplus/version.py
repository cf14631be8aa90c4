"""Notices when the nodes of an open source are written again."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import msgspec
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.checksums import checksum
from delta.sources.mdsplus.pool import ConnectionPool
from delta.sources.mdsplus.session import EvaluationError, Session
from delta.sources.mdsplus.signals import (
    MAX_DESCRIBED,
    Signal,
    Status,
    ask_marks,
    ask_samples,
    batches,
)
from delta.sources.mdsplus.survey import Track, read_status


def fingerprint(statuses: Sequence[Status]) -> str:
    """Return a checksum that changes whenever any of the nodes is written."""
    return checksum(msgspec.json.encode(statuses))


class OpenNodes:
    """What `OpenFiles` is to files. Every reply is checked against the nodes as they were opened.

    A node's mark is the time at which it was last written. While it is followed that time moves,
    so its mark is then a checksum of its first segment.

    Attributes
    ----------
    opened_status
        The value of `status` when the nodes were opened.
    content_checksum
        This returns a checksum of the samples that no mark covers.
    """

    are_in_place = True

    def __init__(self, pool: ConnectionPool, tracks: Sequence[Track], *, is_followed: bool) -> None:
        self._pool = pool
        self._signals = [track.signal for track in tracks]
        self._is_followed = is_followed
        self._is_in_doubt = False
        self.opened_status: list[Any] = [track.status for track in tracks]
        self.content_checksum: Callable[[], str] = str
        marks = [track.status.time_inserted for track in tracks]
        if is_followed:
            groups = batches([signal.first_checksum for signal in self._signals], MAX_DESCRIBED)
            replies = pool.run_all(partial(ask_marks, marks=group) for group in groups)
            marks = list(chain.from_iterable(replies))
        self._marks = dict(zip(self._signals, marks, strict=True))

    def fetch(
        self, session: Session, signals: Sequence[Signal], samples: str, shape: tuple[int, ...]
    ) -> NDArray[Any]:
        """Return the value of the expression `samples`, which reads these signals.

        Raise InputError if any has changed, or if the reply does not have this shape.
        """
        # A checksum costs a read of its segment, so one node answers for the request.
        marked = signals[:1] if self._is_followed else [s for s in signals if s.is_node]
        marks = [s.first_checksum if self._is_followed else s.time_inserted for s in marked]
        name = signals[0].tdi + (" or a node near it" if len(signals) > 1 else "")
        try:
            reply = ask_samples(session, samples, marks, [self._marks[s] for s in marked])
        except EvaluationError as error:
            self._is_in_doubt = True
            if error.code != "TdiABORT":
                raise InputError(
                    f"{name} cannot be read ({error}): ask those who run the server"
                ) from None
            remedy = "send it as a new run" if self._is_followed else "wait, or set source.follow"
            raise InputError(f"{name} has been written since it was opened: {remedy}") from None
        if reply.shape != shape:
            self._is_in_doubt = True
            raise InputError(
                f"{name} has given samples of the shape {reply.shape}, not {shape}: read it once "
                "it has been written, and apart from nodes that have other segments"
            )
        return reply

    def status(self) -> list[Any]:
        """Return the nodes' status. That takes a request only once a reply has been refused."""
        if self._is_in_doubt and not self._is_followed:
            return read_status(self._pool, self._signals)
        return self.opened_status

    def checksum(self, check_stop: Callable[[], None]) -> str:
        """Return a checksum that stands for all the samples, without reading any segment."""
        return checksum(msgspec.json.encode([self.status(), self.content_checksum()]))
