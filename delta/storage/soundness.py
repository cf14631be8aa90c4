"""Checks that the values in a stored record fit together, before anything is computed from them.

A checksum shows that a record is as it was written. But format 1 has none, and people edit files.
"""

import re
from collections.abc import Iterator
from math import prod

from delta.model.chunkset import MAX_CHUNKS
from delta.model.messages import SAMPLE_DTYPE_PATTERN, Header
from delta.model.names import NAME_PATTERN
from delta.model.output import Output
from delta.model.segments import Segmenting

RESULT_DTYPE_PATTERN = re.compile(r"<f[48]|<c(8|16)")
# Nothing that Delta writes comes near these.
MAX_COUNT = 2**31
MAX_POSITION = 2**53
MAX_RESULT_VALUES = 2**40


def header_faults(header: Header) -> Iterator[str]:
    """Yield what is wrong with a run's header.

    It may exceed the limits of a stream, since it may join several or come from `reanalyze`.
    """
    timebase, n_channels = header.timebase, len(header.channels)
    spans = [*timebase.spans, *timebase.pulses]
    if not (
        timebase.is_sound
        and timebase.chunk_size < MAX_POSITION
        and timebase.n_chunks <= MAX_CHUNKS
        and all(0 <= span.first_sample < MAX_POSITION - span.n_samples for span in spans)
    ):
        yield "its time base is impossible"
    if not SAMPLE_DTYPE_PATTERN.fullmatch(header.dtype):
        yield f"its samples have the type {header.dtype!r}"
    calibration = header.calibration
    offsets = [calibration.offset_v, calibration.offset_deviation_v] if calibration else []
    by_channel = [each for each in (*offsets, header.reference) if each is not None]
    if not n_channels or any(len(each) != n_channels for each in by_channel):
        yield "its channels and their calibration do not agree"
    if any(abs(each.row) + abs(each.column) >= MAX_COUNT for each in header.channels.streamed):
        yield "a channel lies outside any grid"


def output_faults(output: Output, header: Header) -> Iterator[str]:
    """Yield what is wrong with the layout of a result, or of the samples."""
    n_channels = len(header.channels)
    # Only the samples' name may start with an underscore.
    if not NAME_PATTERN.fullmatch(output.name.removeprefix("_")):
        yield f"a result has the name {output.name!r}"
    if not (RESULT_DTYPE_PATTERN.fullmatch(output.dtype) or output.dtype == header.dtype):
        yield f"{output.name} has the type {output.dtype!r}"
    has_sound_axes = all(
        0 < axis.count < MAX_COUNT
        and abs(axis.first) < MAX_COUNT
        and (axis.listed is None or len(axis.listed) == axis.count)
        for axis in output.axes
    )
    if not has_sound_axes or output.n_rows * prod(output.row_shape) > MAX_RESULT_VALUES:
        yield f"{output.name} has impossible axes"
    is_by_pair = output.over == "pair"
    if output.over and not (
        _are_channels(output.ref, n_channels, rising=not is_by_pair)
        and _are_channels(output.cmp, n_channels, rising=True)
        and sum(count for _, count in output.cmp) == (output.n_rows if is_by_pair else 0)
    ):
        yield f"the rows of {output.name} are not of the run's channels"
    if not (0 < output.n_rows < MAX_COUNT and 0 < output.part_rows < MAX_COUNT):
        yield f"{output.name} has no rows or no parts"


def sample_faults(samples: Output, header: Header) -> Iterator[str]:
    """Yield what is wrong with the layout of the samples, beyond its `output_faults`."""
    if samples.shape != (len(header.channels), header.timebase.longest_chunk):
        yield "its samples are not laid out as its chunks are"


def segmenting_faults(segmenting: Segmenting) -> Iterator[str]:
    """Yield what is wrong with the segments of an STFT."""
    if not all(0 < n < MAX_COUNT for n in (segmenting.nfft, segmenting.hop, segmenting.decimation)):
        yield "its STFT has impossible segments"


def _are_channels(runs: list[tuple[int, int]], n_channels: int, *, rising: bool) -> bool:
    """Return whether all the numbers that these runs of (first, count) encode are of channels."""
    return all(
        first >= 0 and count > 0 and first + (count if rising else 1) <= n_channels
        for first, count in runs
    )
