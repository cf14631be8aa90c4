"""What a sender does to each chunk, as its hop's `compression` says."""

import time

from delta.config.hops import Hop
from delta.model.messages import ChunkData
from delta.transport.compression.blosc import Compressor
from delta.transport.compression.codec_selector import Chooser


class Packer:
    def __init__(self, hop: Hop) -> None:
        self._setting, self._chooser = hop.settings.compression, Chooser()
        self._compressor = Compressor(hop.sending.compression)

    def pack(self, chunk_data: ChunkData) -> ChunkData:
        """One that came compressed is passed on as it is."""
        if self._setting == "none" or chunk_data.chunk.compressed:
            return chunk_data
        began = time.monotonic()
        codec = self._chooser.choose(began) if self._setting == "auto" else self._setting
        packed = self._compressor.compress(chunk_data, codec) if codec else chunk_data
        sizes = chunk_data.samples.nbytes, packed.samples.nbytes
        self._chooser.note_sent(chunk_data.chunk.index, *sizes, time.monotonic() - began)
        return packed

    def note_ack(self, index: int) -> None:
        self._chooser.note_ack(index, time.monotonic())

    def restart(self, n_streams: int = 1) -> None:
        self._chooser.restart(n_streams)

    def close(self) -> None:
        self._compressor.close()
