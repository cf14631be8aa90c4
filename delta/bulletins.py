"""What a role under `run` tells it, in marked lines of its log.

`run` makes one progress bar and one error message of its three roles'.
"""

import os

import msgspec
from msgspec import Struct

SUPERVISED_VARIABLE = "DELTA_SUPERVISED"
MARK = "@delta "


class Progressed(Struct, frozen=True, tag=True):
    done: int
    total: int


class Failed(Struct, frozen=True, tag=True):
    message: str
    exit_status: int
    is_echo: bool  # of another role's failure, or of a signal


def is_supervised() -> bool:
    return SUPERVISED_VARIABLE in os.environ


def bulletin(news: Progressed | Failed) -> str:
    return MARK + msgspec.json.encode(news).decode()


def read_bulletin(line: str) -> Progressed | Failed | None:
    if not line.startswith(MARK):
        return None
    try:
        news: Progressed | Failed = msgspec.json.decode(line[len(MARK) :], type=Progressed | Failed)
    except msgspec.DecodeError:  # another rank's output cut into it
        return None
    return news
