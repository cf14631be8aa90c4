"""Marks the bad channels of a map, an image or a correlation length, with their reasons."""

from typing import TypeVar

import numpy as np
import xarray as xr

from delta.physics.correlation_length import DIRECTIONS
from delta.physics.usable_bins import NO_SPECTRUM
from delta.results.bad_channels import BadChannels, Reasons, describe_cell
from delta.results.samples.question import Question

Map = TypeVar("Map", xr.DataArray, xr.Dataset)


def with_bad_channels(result: Map, question: Question) -> Map:
    """Return a map with the coordinates `bad` and `reason`, for any part of the question's windows.

    The reason of a pair names its bad channels, as in "1005: clipped". The map's own reason for a
    NaN follows, unless it says no more than that.
    """
    bad = BadChannels(question.snapshot).during(question.touched_chunks())
    ends = [result[end] for end in (["channel"] if "channel" in result.coords else ["ref", "cmp"])]
    cells = zip(*(end.to_numpy().ravel() for end in ends), strict=True)
    reason = np.reshape([describe_cell(names, bad) for names in cells], ends[0].shape)
    dims = ends[0].dims
    is_bad = reason != ""
    own = result["reason"].to_numpy()
    own = np.where(is_bad & (own == NO_SPECTRUM), "", own)
    if "ref" in result.coords and not result["ref"].dims and not (own == "")[~is_bad].any():
        own = np.where(own == NO_SPECTRUM, _blame_reference(result, bad), own)
    reason = np.char.add(np.char.add(reason, np.where(is_bad & (own != ""), "; ", "")), own)
    return result.assign_coords(bad=(dims, is_bad), reason=(dims, reason))


def with_bad_reference(lengths: xr.Dataset, question: Question) -> xr.Dataset:
    """Return correlation lengths whose reasons say so if the reference channel is bad."""
    names = [f"{direction}_reason" for direction in DIRECTIONS]
    if any(lengths[name] != NO_SPECTRUM for name in names):
        return lengths
    bad = BadChannels(question.snapshot).during(question.touched_chunks())
    return lengths.assign(dict.fromkeys(names, _blame_reference(lengths, bad)))


def _blame_reference(result: xr.DataArray | xr.Dataset, bad: Reasons) -> str:
    """Return why a result has no spectra at all against its reference channel."""
    ref = result["ref"].item()
    return f"the reference {ref} is bad: {', '.join(bad[ref])}" if ref in bad else NO_SPECTRUM
