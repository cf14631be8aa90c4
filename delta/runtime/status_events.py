"""The events by which a child process reports its state to the process that started it.

A role sends them through `status_channel`, and `run` turns the events of all its roles into one
progress bar and one error message. A live stream's sender process writes them to a pipe as lines.
"""

import msgspec
from msgspec import Struct

from delta.errors import DeltaError, InputError

LINE_PREFIX = "@delta "


class Ready(Struct, frozen=True, tag=True):
    """The role has started, and a signal to process `pid` stops it cleanly from this moment on."""

    pid: int


class Progressed(Struct, frozen=True, tag=True):
    """The role has finished `done` of `total` chunks."""

    done: int
    total: int


class Delivered(Struct, frozen=True, tag=True):
    """The role has passed on the whole stream, and the next role needs nothing more from it."""


class Failed(Struct, frozen=True, tag=True):
    """The role is ending with an expected error."""

    message: str
    exit_status: int
    is_secondary: bool  # It only follows from another role's failure, or from a signal.
    may_restart: bool = False  # The role gets further if it is started again.

    def as_error(self, prefix: str = "") -> DeltaError:
        """Return the failure as an exception with the same exit status."""
        error_class = InputError if self.exit_status == InputError.exit_status else DeltaError
        return error_class(prefix + self.message)


StatusEvent = Ready | Progressed | Delivered | Failed


def encode_event(event: StatusEvent) -> str:
    """Return an event as one line of text, with a prefix that marks it among other output."""
    return LINE_PREFIX + msgspec.json.encode(event).decode()


def decode_event(line: str) -> StatusEvent | None:
    """Return the event in a line of text, or None if the line holds no complete event."""
    _, prefix, text = line.partition(LINE_PREFIX)  # Other output may come before the prefix.
    if not prefix:
        return None
    try:
        event: StatusEvent = msgspec.json.decode(text, type=StatusEvent)
    except msgspec.DecodeError:  # Other output has cut into the event.
        return None
    return event
