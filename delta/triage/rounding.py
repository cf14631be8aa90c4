"""Rounds a chunk's samples within a share of their noise, and compresses them."""

import numpy as np

from delta.analysis.screening import Screen
from delta.config.settings import Config
from delta.model.messages import ChunkData, Header
from delta.sources.noise import steps_for
from delta.transport.compression.blosc import Compressor
from delta.transport.compression.quantiser import quantise


class Rounder:
    """Makes the chunks of a lossy stream from the exact ones.

    Attributes
    ----------
    exact_bytes, sent_bytes
        The size of all chunks so far, before and afterwards.
    """

    def __init__(self, config: Config, header: Header) -> None:
        assert header.rounding
        self._header = header
        self._tolerance = header.rounding.tolerance
        self._steps = np.array(header.rounding.steps)
        self._screen = Screen.of(header, config.source)
        self._compressor = Compressor(config.placement.generator.compression)
        self.exact_bytes = 0
        self.sent_bytes = 0

    def __call__(self, chunk_data: ChunkData) -> ChunkData:
        """Return a chunk rounded and compressed, with the checksum of its rounded samples.

        A bad channel stays exact, and so does one that the rounding would make bad.
        """
        samples = chunk_data.samples
        names = self._screen.names
        bad = self._screen(samples).bad_channels
        steps = np.minimum(self._steps, steps_for(samples, self._tolerance))
        steps[[name in bad for name in names]] = 0
        while True:
            quantised, rounded = quantise(samples, steps)
            after = self._screen(rounded).bad_channels
            if after == bad:
                break
            has_changed = np.array([after.get(name) != bad.get(name) for name in names])
            # Some verdicts depend on the other channels, and then all must be exact.
            steps[has_changed if steps[has_changed].any() else slice(None)] = 0
        lossy = ChunkData.pack(self._header, chunk_data.chunk.index, rounded)
        packed = self._compressor.compress_rounded(lossy, quantised)
        self.exact_bytes += samples.nbytes
        self.sent_bytes += packed.samples.nbytes
        return packed

    def close(self) -> None:
        """End the compression threads."""
        self._compressor.close()
