"""Marks the bad channels of a map or an image, with their reasons."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
import xarray as xr

from delta.physics.usable_bins import NO_SPECTRUM
from delta.results.bad_channels import BadChannels, describe_cell
from delta.results.samples.question import Question

Map = TypeVar("Map", xr.DataArray, xr.Dataset)


def with_bad_channels(result: Map, question: Question) -> Map:
    """Return a map with the coordinates `bad` and `reason`, for any part of the question's windows.

    The reason of a pair names its bad channels, as in "1005: clipped". The map's own reason for a
    NaN follows, unless it says no more than that.
    """
    bad = BadChannels(question.snapshot).during(_touched_chunks(question))
    ends = [result[end] for end in (["channel"] if "channel" in result.coords else ["ref", "cmp"])]
    cells = zip(*(end.to_numpy().ravel() for end in ends), strict=True)
    reason = np.reshape([describe_cell(names, bad) for names in cells], ends[0].shape)
    dims = ends[0].dims
    is_bad = reason != ""
    own = result["reason"].to_numpy()
    own = np.where(is_bad & (own == NO_SPECTRUM), "", own)
    reason = np.char.add(np.char.add(reason, np.where(is_bad & (own != ""), "; ", "")), own)
    return result.assign_coords(bad=(dims, is_bad), reason=(dims, reason))


def _touched_chunks(question: Question) -> Iterator[int]:
    """Yield each chunk that has a sample in one of the windows."""
    timebase = question.snapshot.timebase
    if question.windows_s is None:
        yield from range(timebase.n_chunks)
        return
    from_s, to_s = np.transpose(question.windows_s)
    for chunk, span in enumerate(timebase.chunks()):
        is_near = (from_s < span.end_s(timebase.fs)) & (to_s > span.start_s)
        near = zip(from_s[is_near], to_s[is_near], strict=True)
        if any(span.between(*window_s, timebase.fs).n_samples for window_s in near):
            yield chunk
