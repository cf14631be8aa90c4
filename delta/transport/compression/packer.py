"""Compresses a sender's chunks as its hop's `compression` says."""

import time

from delta.config.hops import Hop
from delta.model.messages import ChunkData
from delta.transport.compression.blosc import Compressor
from delta.transport.compression.codec_selector import CodecSelector


class Packer:
    """Applies a hop's `compression`: none, a fixed codec, or the one that `auto` chooses."""

    def __init__(self, hop: Hop) -> None:
        self._setting = hop.settings.compression
        self._selector = CodecSelector()
        self._compressor = Compressor(hop.sender_placement.compression)

    def pack(self, chunk_data: ChunkData) -> ChunkData:
        """Return the chunk as it will travel. One that is compressed already stays as it is."""
        if self._setting == "none" or chunk_data.chunk.compressed:
            return chunk_data
        started_at = time.monotonic()
        codec = self._selector.choose(started_at) if self._setting == "auto" else self._setting
        packed = self._compressor.compress(chunk_data, codec) if codec else chunk_data
        sizes = chunk_data.samples.nbytes, packed.samples.nbytes
        self._selector.note_sent(chunk_data.chunk.index, *sizes, time.monotonic() - started_at)
        return packed

    def note_ack(self, index: int) -> None:
        """Record that a chunk was acked now, which `auto` measures the throughput by."""
        self._selector.note_ack(index, time.monotonic())

    def restart(self, n_streams: int = 1) -> None:
        """Start the measurements of `auto` again, for a new connection."""
        self._selector.restart(n_streams)

    def close(self) -> None:
        """End the compression threads."""
        self._compressor.close()
