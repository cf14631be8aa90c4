"""What a role under `run` tells it, in marked lines of its log.

`run` makes one progress bar and one error message of its three roles'.
"""

import os

import msgspec
from msgspec import Struct

from delta.errors import DeltaError, InputError

SUPERVISED_VARIABLE = "DELTA_SUPERVISED"
MARK = "@delta "


class Ready(Struct, frozen=True, tag=True):
    """From now on, a signal to this process stops the role cleanly."""

    pid: int


class Progressed(Struct, frozen=True, tag=True):
    done: int
    total: int


class Delivered(Struct, frozen=True, tag=True):
    """The next role needs nothing more of this one."""


class Failed(Struct, frozen=True, tag=True):
    message: str
    exit_status: int
    is_echo: bool  # of another role's failure, or of a signal

    def as_error(self, prefix: str = "") -> DeltaError:
        kind = InputError if self.exit_status == InputError.exit_status else DeltaError
        return kind(prefix + self.message)


StatusEvent = Ready | Progressed | Delivered | Failed


def is_supervised() -> bool:
    return SUPERVISED_VARIABLE in os.environ


def encode_event(news: StatusEvent) -> str:
    return MARK + msgspec.json.encode(news).decode()


def decode_event(line: str) -> StatusEvent | None:
    _, marked, text = line.partition(MARK)  # all ranks share the line
    if not marked:
        return None
    try:
        news: StatusEvent = msgspec.json.decode(text, type=StatusEvent)
    except msgspec.DecodeError:  # another rank's output cut into it
        return None
    return news
