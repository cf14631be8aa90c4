"""Reads a source that is still being written, as a live stream whose chunks can be read again."""

from typing import Self

import msgspec
from msgspec.structs import replace

from delta.model.checksums import checksum
from delta.model.messages import ChunkData, Header
from delta.model.timebase import Span
from delta.sources.base import Growth, Source


class FollowedSource:
    """An open source under `source.follow`. Use it as a context manager, which closes the source.

    Attributes
    ----------
    header
        The live header to send. Its `identity` covers only the first chunk, so it is the same
        whenever the shot is opened, and a run can be resumed.
    growth
        How far the source had got at the latest `poll`.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        header = source.stream_header
        timebase = source.header.timebase
        self._first_sample = timebase.spans[0].first_sample
        self.growth = Growth(timebase.n_samples)
        facts = [header.shot, header.channels.names, header.dtype, header.calibration]
        first = checksum(source.read(timebase.chunk(0)).data)
        encoded = msgspec.json.encode([*facts, header.timebase, first, header.reference])
        self.header: Header = replace(header, identity=checksum(encoded))

    @property
    def n_chunks(self) -> int:
        """The number of chunks that will not grow."""
        n_full, n_left = divmod(self.growth.n_samples, self.header.timebase.chunk_size)
        return n_full + bool(n_left and self.growth.has_ended)

    def poll(self) -> None:
        """Ask the source how far it has got."""
        if not self.growth.has_ended:
            self.growth = self._source.poll()

    def read(self, index: int) -> ChunkData:
        """Return one of the first `n_chunks` chunks, or raise InputError."""
        span = self.header.timebase.with_length(self.growth.n_samples).chunk(index)
        in_source = Span(self._first_sample + span.first_sample, span.n_samples, span.start_s)
        return ChunkData.pack(self.header, index, self._source.read(in_source))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()
