"""A stream is a Header, numbered Chunks, and an End. docs/stream.md describes the format."""

import re
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from delta.errors import LinkError
from delta.model.channels import MAX_CHANNELS, Channels
from delta.model.chunkset import MAX_CHUNKS, ChunkSet, Count, Index, Ranges
from delta.model.formatting import format_bytes
from delta.model.timebase import Timebase

STREAM_VERSION = 1

# Starts the identity of the original Delta's stream, which does not rest on its samples.
PLAIN_IDENTITY_PREFIX = "plain-"

# DataMan's reader crashes on a step over 128 MiB.
MAX_CHUNK_BYTES = 120 * 2**20
SAMPLE_TYPES = re.compile(r"\|[iu]1|<[iuf][248]")
CHECKSUM = re.compile(r"[0-9a-f]{16}")

Codec = Literal["lz4", "zstd"]
CpuSets = dict[str, dict[str, list[str]]]  # by role and crew, the CPUs of each member


class Calibration(Struct, frozen=True):
    """What turns a radiometer's counts into dT/T. None stands for a value that is not finite."""

    volts_per_count: float
    offset_window_s: tuple[float, float]
    offset_v: list[float | None]
    offset_deviation_v: list[float | None]


class Header(Struct, frozen=True, tag="header", kw_only=True):
    version: int = STREAM_VERSION
    # Equal for two streams of the same samples, so that one can fill the other's gaps.
    identity: str = ""
    shot: int | None
    source: str  # the file's name
    sender: str | None = None  # if it is one of several
    channels: Channels
    timebase: Timebase
    dtype: str  # of the samples as they travel, with byte order
    calibration: Calibration | None = None  # without one, samples are analysed as they are
    # Each channel's mean sample over source.reference_window_s, or None where that is not finite.
    reference: list[float | None] | None = None
    attributes: dict[str, Any] = {}
    settings: dict[str, Any] = {}  # those of the sender's `source` that shaped the stream
    placement: CpuSets = {}  # what the roles that it has passed got, where they were placed
    # Of a run that joins several senders: each one's own, in the order of their channels.
    parts: dict[str, "Header"] = {}

    def chunk_bytes(self, n_samples: int) -> int:
        return len(self.channels) * n_samples * np.dtype(self.dtype).itemsize

    @property
    def max_chunk_bytes(self) -> int:
        return self.chunk_bytes(self.timebase.longest_chunk)

    def samples_in(self, payload: NDArray[np.uint8]) -> NDArray[Any]:
        """A chunk's bytes, seen as (channel, time)."""
        return payload.view(self.dtype).reshape(len(self.channels), -1)

    def rows_of(self, sender: str) -> slice:
        before = takewhile(lambda name: name != sender, self.parts)
        first = sum(len(self.parts[name].channels) for name in before)
        return slice(first, first + len(self.parts[sender].channels))

    def with_length(self, n_samples: int) -> "Header":
        """A live stream's, once more of it is known."""
        return msgspec.structs.replace(self, timebase=self.timebase.with_length(n_samples))

    def describe_difference(self, other: "Header") -> str:
        """How a stream with another identity differs from this one."""
        for name, part in self.parts.items():
            if name in other.parts and other.parts[name].identity != part.identity:
                return f"of the sender {name}, {part.describe_difference(other.parts[name])}"
        if list(self.parts) != list(other.parts):
            return f"the senders {list(other.parts)}, not {list(self.parts)}"
        if self.timebase.is_live or other.timebase.is_live:
            return "each live stream is a source of its own"
        if self.source != other.source:
            return f"{other.source}, not {self.source}"
        for key, value in self.settings.items():
            if key != "path" and other.settings.get(key) != value:
                return f"source.{key} is {other.settings.get(key)}, not {value}"
        return f"this {other.source} holds other samples"

    def limit_violation(self) -> str | None:
        """What is wrong, if anything. Memory is allocated by these sizes."""
        timebase, n_channels = self.timebase, len(self.channels)
        if not 1 <= n_channels <= MAX_CHANNELS:
            return f"{n_channels} channels, where 1 to {MAX_CHANNELS} are allowed"
        if not SAMPLE_TYPES.fullmatch(self.dtype):
            return f"samples of type {self.dtype!r}, where integers and real numbers are allowed"
        if not timebase.is_sound:
            return "a time base without a rate, a chunk size or samples"
        if (nbytes := self.max_chunk_bytes) > MAX_CHUNK_BYTES:
            return (
                f"chunks of {format_bytes(nbytes)}, where a step holds "
                f"{format_bytes(MAX_CHUNK_BYTES)} at most"
            )
        if timebase.n_chunks > MAX_CHUNKS:
            return f"{timebase.n_chunks} chunks, where {MAX_CHUNKS} are allowed"
        of = self.calibration
        if of and not len(of.offset_v) == len(of.offset_deviation_v) == n_channels:
            return "offsets for another number of channels"
        if self.reference is not None and len(self.reference) != n_channels:
            return "reference levels for another number of channels"
        return None


class Compressed(Struct, frozen=True):
    codec: Codec
    checksum: str  # of the payload as it travels, which a middleman can check as it is


class ChunkMeta(Struct, frozen=True, tag="chunk", omit_defaults=True):
    """Its payload is the samples, (channel, time), which may be compressed."""

    index: Index
    first_sample: int
    n_samples: int
    checksum: str = ""
    compressed: Compressed | None = None
    # Once senders are joined: those that it lacks, and why; and those that kept it waiting.
    absent: dict[str, str] = {}
    late_s: dict[str, int] = {}


class ChunkData(NamedTuple):
    """A chunk with its samples, which are contiguous. Compressed, they are plain bytes."""

    chunk: ChunkMeta
    samples: NDArray[Any]

    @property
    def payload(self) -> NDArray[np.uint8]:
        return self.samples.reshape(-1).view(np.uint8)

    @classmethod
    def pack(cls, header: Header, index: int, samples: NDArray[Any]) -> "ChunkData":
        """The checksum is made once, at the source, and holds over every hop and spool."""
        samples = np.ascontiguousarray(samples, header.dtype)
        first = header.timebase.chunk(index).first_sample
        return cls(
            ChunkMeta(index, first, samples.shape[1], checksum(samples.data, index)), samples
        )

    @classmethod
    def unpack(
        cls, header: Header, chunk: ChunkMeta, payload: NDArray[np.uint8]
    ) -> "ChunkData | None":
        """None if it is damaged, or not of this stream."""
        if not header.timebase.has_chunk(chunk.index, chunk.first_sample, chunk.n_samples):
            return None
        chunk = msgspec.structs.replace(chunk, absent={}, late_s={})  # no sender's to say
        nbytes, found = header.chunk_bytes(chunk.n_samples), checksum(payload.data, chunk.index)
        if chunk.compressed:
            is_sound = len(payload) < nbytes and found == chunk.compressed.checksum
            # The samples' own checksum cannot be checked yet, and a spool names a file by it.
            return cls(chunk, payload) if is_sound and CHECKSUM.fullmatch(chunk.checksum) else None
        is_sound = len(payload) == nbytes and found == chunk.checksum
        return cls(chunk, header.samples_in(payload)) if is_sound else None


class Gap(Struct, frozen=True):
    """Chunks that will not come."""

    chunks: Ranges
    reason: str


class End(Struct, frozen=True, tag="end"):
    n_chunks: Count  # in the whole stream, whoever sent them
    n_samples: int
    gaps: list[Gap] = []
    reason: str | None = None  # why a live source stopped early

    @classmethod
    def of(cls, timebase: Timebase, gaps: list[Gap], reason: str | None = None) -> "End":
        return cls(timebase.n_chunks, timebase.n_samples, gaps, reason)

    @property
    def lost(self) -> ChunkSet:
        return ChunkSet.from_ranges(run for gap in self.gaps for run in gap.chunks)

    def fits(self, timebase: Timebase) -> bool:
        if timebase.is_live:
            n_chunks = -(-self.n_samples // timebase.chunk_size)
            return self.n_samples >= 0 and self.n_chunks == n_chunks
        return (self.n_chunks, self.n_samples) == (timebase.n_chunks, timebase.n_samples)


Message = Header | ChunkMeta | End


def expected_chunks(header: Header, end: End | None) -> ChunkSet | None:
    """The chunks that can be had. Of a live stream, that is not known before its end."""
    if end is not None:
        return ChunkSet.below(end.n_chunks) - end.lost
    return None if header.timebase.is_live else ChunkSet.below(header.timebase.n_chunks)


def checksum(data: bytes | memoryview, seed: int = 0) -> str:
    return xxh3_64_hexdigest(data, seed)


class Versioned(Struct):
    """The one field that every version of a format has."""

    version: int | None = None


class MalformedError(LinkError):
    """A message is damaged, or was never Delta's."""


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
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise MalformedError(
            f"a step is not Delta's ({error}): check what feeds this hop"
        ) from None
    if isinstance(message, Header) and (excess := message.limit_violation()):
        raise MalformedError(f"the stream's header has {excess}: check what feeds this hop")
    return message
