"""The messages of a stream: a `Header`, numbered chunks and an `End`.

docs/stream.md describes the format. The field names and tags are part of it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile, zip_longest
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.errors import LinkError
from delta.model.channels import MAX_CHANNELS, Channels, Indices
from delta.model.checksums import CHECKSUM_PATTERN, checksum
from delta.model.chunkset import MAX_CHUNKS, ChunkSet, Count, Index, Ranges
from delta.model.formatting import format_bytes, format_count, format_duration
from delta.model.reduction import Ranking, Rounding
from delta.model.timebase import Timebase

STREAM_VERSION = 2
# Spools, stream files, archives and run records may hold a header of any of these versions.
READABLE_VERSIONS = (1, 2)

# DataMan's reader crashes on a step over 128 MiB.
MAX_CHUNK_BYTES = 120 * 2**20
# A header has to fit one step, and those of all senders one MongoDB document.
MAX_LISTED_CHECKSUMS = 20_000
SAMPLE_DTYPE_PATTERN = re.compile(r"\|[iu]1|<[iuf][248]")

Codec = Literal["lz4", "zstd", "rounded"]
# For each role and each of its affinity groups: the CPU list of each thread or process.
CpuSets = dict[str, dict[str, list[str]]]


class Calibration(Struct, frozen=True):
    """The scale and each channel's offset, which turn a radiometer's counts into dT/T.

    In the lists, None stands for a value that is not finite.
    """

    volts_per_count: float
    offset_window_s: tuple[float, float]
    offset_v: list[float | None]
    offset_deviation_v: list[float | None]


class Header(Struct, frozen=True, tag="header", kw_only=True):
    """The first message of a stream, which describes all its chunks.

    Attributes
    ----------
    version : int
        The version of the stream's format.
    identity : str
        Equal for two streams of the same samples. It covers only their first and last chunk, so
        compare streams with `is_same_source`.
    shot : int or None
        The shot's number, if it has one.
    source : str
        The name of the source's file.
    sender : str or None
        The sender's name, if it is one of several.
    channels : Channels
        The channels, in the order of each chunk's rows.
    timebase : Timebase
        The times of the samples, and their division into chunks.
    dtype : str
        The NumPy type of the samples as they travel, with its byte order.
    calibration : Calibration or None
        Without a calibration, the samples are analysed as they are.
    reference : list or None
        Each channel's mean over `source.reference_window_s`, or None where that is not finite.
    attributes : dict
        What else the source says about the recording.
    settings : dict
        Those settings of the sender's `source` that shaped the stream.
    placement : dict
        The CPUs of the roles that the stream has passed, if they were bound to any.
    parts : dict of str to Header
        If the run joins several senders, the header of each, in the order of their channels.
    checksums : list of str or None
        Each chunk's checksum, as far as it is known in advance. None stands for an unknown one.
    digest : str
        One checksum for the whole source, if listing those of its chunks would take too long or
        too much room.
    remarks : list of str
        What is amiss with the source as a whole, such as missing channels, as sentences.
    units : dict of str to str
        The units in which the source's "samples", "time" and "positions" were read, in words, as
        far as it has them. The header's own numbers are in s, Hz and m.
    ranking : Ranking or None
        The chunks' scores and their order, if a recorded shot is sent under `triage`.
    rounding : Rounding or None
        How the samples have been rounded, if they are lossy. Each of `parts` has its own.
    """

    version: int = STREAM_VERSION
    identity: str = ""
    shot: int | None
    source: str
    sender: str | None = None
    channels: Channels
    timebase: Timebase
    dtype: str
    calibration: Calibration | None = None
    reference: list[float | None] | None = None
    attributes: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    placement: CpuSets = {}
    parts: dict[str, "Header"] = {}
    checksums: list[str | None] = []
    digest: str = ""
    remarks: list[str] = []
    units: dict[str, str] = {}
    ranking: Ranking | None = None
    rounding: Rounding | None = None

    def chunk_bytes(self, n_samples: int) -> int:
        """Return the uncompressed size of a chunk with `n_samples` in each channel."""
        return len(self.channels) * n_samples * np.dtype(self.dtype).itemsize

    @property
    def max_chunk_bytes(self) -> int:
        """The uncompressed size of the longest chunk."""
        return self.chunk_bytes(self.timebase.longest_chunk)

    @property
    def is_followed(self) -> bool:
        """Whether this is a live stream whose sender can read any chunk again, from a server."""
        return bool(self.settings.get("follow"))

    @property
    def caveats(self) -> list[str]:
        """All that a user must know before trusting the samples: the remarks, and any rounding."""
        lossy = [
            f"from the sender {name}, {p.rounding}" for name, p in self.parts.items() if p.rounding
        ]
        return [*self.remarks, *([str(self.rounding)] if self.rounding else lossy)]

    @property
    def steps(self) -> list[float]:
        """Each channel's step of rounding, which is 0 if its samples are exact."""
        if self.parts:
            return [step for part in self.parts.values() for step in part.steps]
        return self.rounding.steps if self.rounding else [0.0] * len(self.channels)

    def in_words(self) -> str:
        """Describe the channels, the rate and the times, so that a user can see a misreading."""
        timebase = self.timebase
        text = f"{format_count(len(self.channels), 'channel')} at {timebase.fs / 1e3:g} kHz"
        start_s, end_s = timebase.extent_s
        return (
            f"{text}, from {start_s:g} s"
            if timebase.is_live
            else f"{text}, {start_s:g} to {end_s:g} s"
        )

    def details_in_words(self) -> str:
        """Describe the duration, the channels' names and the units of the source."""
        timebase = self.timebase
        names = self.channels.names
        listed = ", ".join(names if len(names) <= 4 else [*names[:2], "...", names[-1]])
        parts = [] if timebase.is_live else [format_duration(timebase.n_samples / timebase.fs)]
        units = {"samples": "counts with a scale to V"} if self.calibration else {}
        units |= self.units
        parts += [f"channel{'s' * (len(names) > 1)} {listed}"]
        parts += [] if "samples" in units else ["samples without a unit"]
        return "; ".join([*parts, *(f"{key} in {unit}" for key, unit in units.items())])

    def samples_in(self, payload: NDArray[np.uint8]) -> NDArray[Any]:
        """Return a view of a chunk's uncompressed bytes as samples, shaped (channel, time)."""
        return payload.view(self.dtype).reshape(len(self.channels), -1)

    def rows_of(self, sender: str) -> slice:
        """Return the rows of a joined chunk that hold one sender's channels."""
        before = takewhile(lambda name: name != sender, self.parts)
        first = sum(len(self.parts[name].channels) for name in before)
        return slice(first, first + len(self.parts[sender].channels))

    def absent_rows(self, senders: Iterable[str]) -> NDArray[np.bool_]:
        """Return for each row of a joined chunk whether it belongs to one of these senders."""
        is_absent = np.zeros(len(self.channels), bool)
        for sender in senders:
            is_absent[self.rows_of(sender)] = True
        return is_absent

    def with_channels(self, rows: Indices) -> "Header":
        """Return the header of a stream that has only the channels in these rows."""
        calibration = self.calibration and msgspec.structs.replace(
            self.calibration,
            offset_v=[self.calibration.offset_v[row] for row in rows],
            offset_deviation_v=[self.calibration.offset_deviation_v[row] for row in rows],
        )
        return msgspec.structs.replace(
            self,
            channels=self.channels.subset(rows),
            calibration=calibration,
            reference=self.reference and [self.reference[row] for row in rows],
            checksums=[],
            digest="",
            ranking=None,
            rounding=self.rounding
            and replace(self.rounding, steps=[self.rounding.steps[row] for row in rows]),
        )

    def with_length(self, n_samples: int) -> "Header":
        """Return this live stream's header as it is after `n_samples` samples."""
        return msgspec.structs.replace(self, timebase=self.timebase.with_length(n_samples))

    def with_checksums(self, checksums: Sequence[str | None]) -> "Header":
        """Return the header with these checksums in the place of its unknown ones."""
        merged = [ours or theirs for ours, theirs in zip_longest(self.checksums, checksums)]
        return msgspec.structs.replace(self, checksums=merged)

    def is_same_source(self, other: "Header") -> bool:
        """Return whether two streams have the same samples, so that one can fill the other's gaps.

        A header of version 1 has no checksums, so a difference in mid-stream may go unseen.
        """
        has_digests = min(self.version, other.version) > 1
        return (
            self.identity == other.identity
            and (self.digest == other.digest or not has_digests)
            and not self._differing_chunks(other)
            and list(self.parts) == list(other.parts)
            and all(part.is_same_source(other.parts[name]) for name, part in self.parts.items())
        )

    def contradicts(self, chunk: "ChunkMeta") -> bool:
        """Return whether the header lists another checksum for this chunk."""
        listed = self.checksums[chunk.index] if chunk.index < len(self.checksums) else None
        return listed not in (None, chunk.checksum)

    def _differing_chunks(self, other: "Header") -> ChunkSet:
        pairs = enumerate(zip(self.checksums, other.checksums, strict=False))
        return ChunkSet.of(*(index for index, (a, b) in pairs if a and b and a != b))

    def describe_difference(self, other: "Header") -> str:
        """Describe how the stream of another source differs, for an error message."""
        for name, part in self.parts.items():
            if name in other.parts and not part.is_same_source(other.parts[name]):
                return f"of the sender {name}, {part.describe_difference(other.parts[name])}"
        if list(self.parts) != list(other.parts):
            return f"the senders {list(other.parts)}, not {list(self.parts)}"
        ours, theirs = (h.rounding.tolerance if h.rounding else 0 for h in (self, other))
        if ours != theirs:
            return f"transport.tolerance is {theirs:g}, not {ours:g}"
        if self.is_followed != other.is_followed:
            return f"source.follow is {other.is_followed}, not {self.is_followed}"
        if (self.timebase.is_live or other.timebase.is_live) and not self.is_followed:
            return "each live stream is a source of its own"
        if self.source != other.source:
            return f"{other.source}, not {self.source}"
        for key, value in self.settings.items():
            if key != "path" and other.settings.get(key) != value:
                return f"source.{key} is {other.settings.get(key)}, not {value}"
        if differing := self._differing_chunks(other):
            return f"this {other.source} holds other samples, in {differing}"
        if self.identity == other.identity:
            return f"this {other.source} has other bytes"
        return f"this {other.source} holds other samples"

    def limit_violation(self) -> str | None:
        """Describe the first limit that the header exceeds, or return None if there is none.

        A receiver allocates memory by the header's sizes, so it must check them first.
        """
        timebase = self.timebase
        n_channels = len(self.channels)
        if not 1 <= n_channels <= MAX_CHANNELS:
            return f"{n_channels} channels, where 1 to {MAX_CHANNELS} are allowed"
        if not SAMPLE_DTYPE_PATTERN.fullmatch(self.dtype):
            return f"samples of type {self.dtype!r}, where integers and real numbers are allowed"
        if not timebase.is_sound:
            return "a time base without a rate, a chunk size or samples"
        if not timebase.is_in_order:
            return "a time base whose spans are out of order"
        if self.max_chunk_bytes > MAX_CHUNK_BYTES:
            return (
                f"chunks of {format_bytes(self.max_chunk_bytes)}, where a step holds "
                f"{format_bytes(MAX_CHUNK_BYTES)} at most"
            )
        if timebase.n_chunks > MAX_CHUNKS:
            return f"{timebase.n_chunks} chunks, where {MAX_CHUNKS} are allowed"
        calibration = self.calibration
        if (
            calibration
            and not len(calibration.offset_v) == len(calibration.offset_deviation_v) == n_channels
        ):
            return "offsets for another number of channels"
        if self.reference is not None and len(self.reference) != n_channels:
            return "reference levels for another number of channels"
        if self.rounding and len(self.rounding.steps) != n_channels:
            return "steps for another number of channels"
        if (ranking := self.ranking) and not (
            max(ranking.order, default=0) < len(ranking.scores) == timebase.n_chunks
        ):
            return "scores for another number of chunks"
        if self.parts and sum(len(part.channels) for part in self.parts.values()) != n_channels:
            return "senders with another number of channels"
        return next(filter(None, map(Header.limit_violation, self.parts.values())), None)


def join_units(parts: Sequence[dict[str, str]]) -> dict[str, str]:
    """Return the `units` of a header that joins channels with these."""
    keys = dict.fromkeys(key for units in parts for key in units)
    return {key: " and ".join(dict.fromkeys(u[key] for u in parts if key in u)) for key in keys}


class Compressed(Struct, frozen=True):
    """How a chunk's payload is compressed."""

    codec: Codec
    checksum: str  # This covers the compressed bytes, so a middleman need not decompress them.


class SenderSamples(Struct, frozen=True):
    """One sender's share of a joined chunk: its length in samples, and its source's checksum."""

    n_samples: int
    checksum: str


class ChunkMeta(Struct, frozen=True, tag="chunk", omit_defaults=True):
    """The message that describes one chunk. The samples travel beside it, as its payload.

    Attributes
    ----------
    index : int
        The chunk's number in the stream.
    first_sample : int
        The position of its first sample in the source.
    n_samples : int
        The number of samples in each channel.
    checksum : str
        The checksum of the uncompressed samples, seeded with `index`.
    compressed : Compressed or None
        None if the payload is not compressed.
    absent : dict of str to str
        In a joined chunk, the senders whose samples are missing, and the reason for each.
    late_s : dict of str to int
        In a joined chunk, the senders that kept it waiting, and for how many seconds.
    senders : dict of str to SenderSamples
        In a joined chunk, the senders that gave samples. One that gave too few is also absent.
    score : float or None
        The chunk's score, under `triage`.
    """

    index: Index
    first_sample: int
    n_samples: int
    checksum: str = ""
    compressed: Compressed | None = None
    absent: dict[str, str] = {}
    late_s: dict[str, int] = {}
    senders: dict[str, SenderSamples] = {}
    score: float | None = None


class ChunkData(NamedTuple):
    """A chunk's description together with its samples.

    The samples are contiguous and shaped (channel, time). If they are compressed, they are bytes.
    """

    chunk: ChunkMeta
    samples: NDArray[Any]

    @property
    def payload(self) -> NDArray[np.uint8]:
        """The samples as a flat array of bytes, without a copy."""
        return self.samples.reshape(-1).view(np.uint8)

    def with_score(self, score: float | None) -> "ChunkData":
        """Return this chunk with a score in its description."""
        return ChunkData(replace(self.chunk, score=score), self.samples)

    @classmethod
    def pack(cls, header: Header, index: int, samples: NDArray[Any]) -> "ChunkData":
        """Make chunk `index` of a stream from its samples.

        The checksum is computed once, here at the source, and is kept over every hop and spool.
        """
        samples = np.ascontiguousarray(samples, header.dtype)
        first = header.timebase.chunk(index).first_sample
        meta = ChunkMeta(index, first, samples.shape[1], checksum(samples.data, index))
        return cls(meta, samples)

    @classmethod
    def unpack(
        cls, header: Header, chunk: ChunkMeta, payload: NDArray[np.uint8]
    ) -> "ChunkData | None":
        """Verify a received chunk. Return None if it is damaged or is not of this stream."""
        if not header.timebase.has_chunk(chunk.index, chunk.first_sample, chunk.n_samples):
            return None
        # Only the processor that joins senders may set these fields.
        chunk = msgspec.structs.replace(chunk, absent={}, late_s={}, senders={})
        nbytes = header.chunk_bytes(chunk.n_samples)
        actual = checksum(payload.data, chunk.index)
        if chunk.compressed:
            is_valid = len(payload) < nbytes and actual == chunk.compressed.checksum
            # The samples' checksum cannot be verified yet. Its form can, and must be, because a
            # spool puts it in a file name.
            is_well_formed = CHECKSUM_PATTERN.fullmatch(chunk.checksum)
            return cls(chunk, payload) if is_valid and is_well_formed else None
        is_valid = len(payload) == nbytes and actual == chunk.checksum
        return cls(chunk, header.samples_in(payload)) if is_valid else None


class Gap(Struct, frozen=True, omit_defaults=True):
    """Chunks that will not be sent, and the reason. With `scores`, triage has left them out."""

    chunks: Ranges
    reason: str
    scores: dict[Index, float] = {}

    @classmethod
    def by_reason(cls, reasons: Mapping[int, str]) -> list["Gap"]:
        """Return one gap for each of the reasons that these chunks have."""
        chunks = defaultdict(list)
        for index, reason in reasons.items():
            chunks[reason].append(index)
        return [cls(ChunkSet.of(*each).ranges(), reason) for reason, each in chunks.items()]


class End(Struct, frozen=True, tag="end"):
    """The last message of a stream, which gives its length and its gaps."""

    n_chunks: Count  # This counts the whole stream, whoever sent each chunk.
    n_samples: int
    gaps: list[Gap] = []
    reason: str | None = None  # This says why a live source stopped early.

    @classmethod
    def of(cls, timebase: Timebase, gaps: list[Gap], reason: str | None = None) -> "End":
        """Return the end of a stream that has the length of `timebase`."""
        return cls(timebase.n_chunks, timebase.n_samples, gaps, reason)

    @property
    def lost(self) -> ChunkSet:
        """The chunks in all the gaps."""
        return ChunkSet.from_ranges(run for gap in self.gaps for run in gap.chunks)

    def without_gaps_at(self, chunks: ChunkSet) -> "End":
        """Return the end with these chunks taken out of its gaps."""
        rests = ((ChunkSet.from_ranges(gap.chunks) - chunks, gap) for gap in self.gaps)
        gaps = [replace(gap, chunks=rest.ranges()) for rest, gap in rests if rest]
        return replace(self, gaps=gaps)

    def fits(self, timebase: Timebase) -> bool:
        """Return whether the counts of chunks and samples agree with the header's time base."""
        if timebase.is_live:
            n_chunks = -(-self.n_samples // timebase.chunk_size)
            return self.n_samples >= 0 and self.n_chunks == n_chunks
        return (self.n_chunks, self.n_samples) == (timebase.n_chunks, timebase.n_samples)


Message = Header | ChunkMeta | End


def expected_chunks(header: Header, end: End | None) -> ChunkSet | None:
    """Return the chunks that the sender can deliver, or None for a live stream before its end."""
    if end is not None:
        return ChunkSet.below(end.n_chunks) - end.lost
    return None if header.timebase.is_live else ChunkSet.below(header.timebase.n_chunks)


class Versioned(Struct):
    """The one field that every version of a format has, which is read before the others."""

    version: int | None = None


class MalformedError(LinkError):
    """A message is damaged, or does not come from Delta."""


def encode(message: Message) -> bytes:
    """Return a message as JSON."""
    return msgspec.json.encode(message)


def decode(data: bytes) -> Message:
    """Return the message in `data`. Raise LinkError if it is malformed or of another version."""
    try:
        version = msgspec.json.decode(data, type=Versioned).version
        if version not in (None, *READABLE_VERSIONS):
            raise LinkError(
                f"the stream has format version {version} and this Delta reads versions up to "
                f"{STREAM_VERSION}: install the sender's release here"
            )
        message: Message = msgspec.json.decode(data, type=Message)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise MalformedError(
            f"a step is not Delta's ({error}): check what feeds this hop"
        ) from None
    if isinstance(message, Header) and (violation := message.limit_violation()):
        raise MalformedError(f"the stream's header has {violation}: check what feeds this hop")
    return message
