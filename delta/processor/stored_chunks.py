"""Reads a chunk of stored samples with its margins, as a processor would get it from a stream.

Every worker rank imports this module, so it must not import SciPy, xarray or ADIOS2.
"""

from delta.processor.margins import PaddedChunk, pad_chunk
from delta.storage.selection import SampleSelection


def neighbourhood(selection: SampleSelection, chunk: int, margin: int) -> range:
    """Return the numbers of a chunk and of the chunks that margins of this length reach into."""
    timebase = selection.header.timebase
    near = timebase.around(chunk, -(-margin // timebase.chunk_size))
    if selection.held.record.end:  # After a live stream's end, no neighbour is missing.
        return range(near.start, min(near.stop, timebase.n_chunks))
    return near


def read_with_margins(selection: SampleSelection, chunk: int, margin: int) -> PaddedChunk:
    """Return a chunk with up to `margin` samples on either side, as far as those are stored."""
    near = neighbourhood(selection, chunk, margin)
    chunks = selection.read_as_sent(filter(selection.has, near))
    return pad_chunk(chunk, near, chunks, margin, selection.header.timebase.chunk_size)
