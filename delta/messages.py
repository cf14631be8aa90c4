"""A stream is a Header, numbered Chunks, and an End. docs/stream.md describes the format."""

from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from delta.channels import Channels
from delta.errors import LinkError
from delta.timebase import Timebase

STREAM_VERSION = 1

# DataMan's reader crashes on a step over 128 MiB.
MAX_CHUNK_BYTES = 120 * 2**20


class Calibration(Struct, frozen=True):
    """What turns a radiometer's counts into dT/T. None stands for a value that is not finite."""

    volts_per_count: float
    offset_window_s: tuple[float, float]
    offset_v: list[float | None]
    offset_deviation_v: list[float | None]


class Header(Struct, frozen=True, tag="header", kw_only=True):
    version: int = STREAM_VERSION
    shot: int | None
    source: str  # the file's name
    channels: Channels
    timebase: Timebase
    dtype: str  # of the samples as they travel, with byte order
    calibration: Calibration | None = None  # without one, samples are analysed as they are
    attributes: dict[str, Any] = {}
    settings: dict[str, Any] = {}  # those of the sender's `source` that shaped the stream

    @property
    def unit(self) -> str:
        """Of the signal that is analysed."""
        return "dT/T" if self.calibration else "a.u."

    def chunk_bytes(self, n_samples: int) -> int:
        return len(self.channels) * n_samples * np.dtype(self.dtype).itemsize

    def samples_in(self, payload: NDArray[np.uint8]) -> NDArray[Any]:
        """A chunk's bytes, seen as (channel, time)."""
        return payload.view(self.dtype).reshape(len(self.channels), -1)


class Chunk(Struct, frozen=True, tag="chunk"):
    """Its payload is the samples, (channel, time)."""

    index: int
    first_sample: int
    n_samples: int


class End(Struct, frozen=True, tag="end"):
    n_chunks: int  # how many were sent
    reason: str | None = None  # why the source stopped early


Message = Header | Chunk | End


class Versioned(Struct):
    """The one field that every version of a format has."""

    version: int | None = None


def encode(message: Message) -> bytes:
    return msgspec.json.encode(message)


def decode(data: bytes) -> Message:
    try:
        version = msgspec.json.decode(data, type=Versioned).version
        if version not in (None, STREAM_VERSION):
            raise LinkError(
                f"the stream has format version {version} and this Delta reads version "
                f"{STREAM_VERSION}: install the sender's release here"
            )
        message: Message = msgspec.json.decode(data, type=Message)
    except msgspec.DecodeError as error:
        raise LinkError(f"a step is not Delta's ({error}): check what feeds this hop") from None
    return message
