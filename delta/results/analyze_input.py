"""Brings the samples of `delta.analyze` into one form, with all that a DataArray says of them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import isclose
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.channels import MAX_CHANNELS, Channels
from delta.results.user_warnings import warn_user
from delta.sources.conventions.axes import (
    COMPLEX_REMEDY,
    Axes,
    find_axes,
    find_time,
    named_time_axis,
)
from delta.sources.conventions.channels import ChannelFinder
from delta.sources.conventions.clock import (
    RATE_TOLERANCE,
    ClockFinder,
    doubt_seconds,
    unit_for_ratio,
)
from delta.sources.conventions.hints import Hints
from delta.sources.conventions.packing import Packing
from delta.sources.conventions.roles import role_of
from delta.sources.conventions.time_axis import fit_rate_and_start
from delta.sources.conventions.units import TIME_UNITS, as_text, find_unit
from delta.sources.conventions.variables import Group, Scope, Variable
from delta.sources.conventions.vectors import TimeVector

# What a config's keys settle for a file, attributes of the same names settle for a DataArray.
HINTS = Hints(prefix="the attribute ")
# xarray removes these when it unpacks an array, but leaves a `valid_range` of the packed numbers.
PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value")


class Input(NamedTuple):
    """Samples as (channel, time), their rate in Hz, and their channels if the array has any.

    `is_order_stated` tells whether the names of its dimensions have said which is the time.
    """

    samples: NDArray[Any]
    fs: float
    channels: Channels | None = None
    is_order_stated: bool = False


def read_input(samples: Any, fs: float | None) -> Input:
    """Return the samples with their rate and channels, or raise InputError."""
    if _are_labelled_rows(samples):
        with suppress(ValueError):  # Rows on different clocks are plain numbers.
            samples = xr.concat(
                samples, "channel", coords="different", compat="equals", join="exact"
            )
    if not isinstance(samples, xr.DataArray):
        array = _as_rows(samples)
        if fs is None:
            raise InputError("fs is missing: give the sample rate in Hz")
        return Input(array, fs)

    _require_real(samples.dtype, samples.shape, max_dims=3)
    scope = _scope_of(samples)
    is_order_stated = samples.ndim != 2 or named_time_axis(scope) is not None
    if is_order_stated:
        axes = find_axes(scope, HINTS)
    else:
        axes = Axes(0, (1,)) if samples.shape[1] == 1 else Axes(1, (0,))
    _require_few_channels(samples.size // samples.shape[axes.time], samples.shape)
    rate = _rate(scope, axes.time, fs)
    array = samples.to_numpy().transpose(*axes.channels, axes.time)
    array = array.reshape(-1, array.shape[-1])
    if any(key in samples.attrs for key in PACKING_ATTRIBUTES):
        array = Packing.of(array.dtype, samples.attrs, len(array)).unpack(array)
    return Input(array, rate, _channels(scope, axes), is_order_stated)


def as_scalar(value: Any) -> Any:
    """Return the number in an array of one, which is how `loadmat` gives any number."""
    return (
        np.asarray(value).item() if hasattr(value, "__array__") and np.size(value) == 1 else value
    )


def as_vector(values: Any) -> Any:
    """Return a row or a column of a matrix as a vector, and anything else as it is."""
    is_vector = isinstance(values, np.ndarray) and values.size in values.shape
    return values.ravel() if is_vector else values


def as_names(names: Sequence[Any]) -> list[str]:
    """Return names as text. A file's library gives them as bytes, in cells, or padded."""
    if isinstance(names, np.ndarray):
        return [as_text(name) for name in as_vector(names)]
    return [as_text(name) if isinstance(name, bytes) else str(name) for name in names]


def _are_labelled_rows(samples: Any) -> bool:
    is_list = isinstance(samples, list | tuple) and len(samples) > 0
    return is_list and all(isinstance(row, xr.DataArray) and row.ndim == 1 for row in samples)


def _as_rows(samples: Any) -> NDArray[Any]:
    """Return plain samples as a real array of (channel, time), with NaN for masked values."""
    if isinstance(samples, Mapping):
        raise InputError("samples have several variables: choose one, or give a list of rows")
    if isinstance(samples, np.ndarray) and samples.dtype.hasobject:  # This is a MATLAB cell array.
        samples = as_vector(samples).tolist()
    if isinstance(samples, list | tuple) and samples and np.ndim(samples[0]):
        samples = [_unmasked(as_vector(row)) for row in samples]
    try:
        array = np.asarray(_unmasked(samples))
    except ValueError:
        raise InputError("the channels differ in length: cut them to the shortest") from None
    _require_real(array.dtype, array.shape, max_dims=2)
    if array.size in array.shape:
        array = array.reshape(1, -1)
    _require_few_channels(len(array), array.shape)
    return array


def _unmasked(values: Any) -> Any:
    is_masked = isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "iuf"
    return values.astype(float).filled(np.nan) if is_masked else values


def _require_real(dtype: np.dtype[Any], shape: tuple[int, ...], max_dims: int) -> None:
    if not 1 <= len(shape) <= max_dims or 0 in shape or dtype.kind not in "iuf":
        remedy = "give real numbers, (channel, time)"
        if dtype.kind == "c":
            remedy += f"; {COMPLEX_REMEDY}"
        raise InputError(f"samples are {dtype} of shape {shape}: {remedy}")


def _require_few_channels(n_channels: int, shape: tuple[int, ...]) -> None:
    if n_channels > MAX_CHANNELS:
        raise InputError(
            f"samples of shape {shape} have over {MAX_CHANNELS} channels: "
            "give them as (channel, time)"
        )


def _scope_of(array: xr.DataArray) -> Scope:
    """Return a DataArray as a variable with its coordinates beside it. No sample is read."""

    def variable(name: Any, labelled: xr.DataArray, values: Any) -> Variable:
        attrs = {str(key): value for key, value in labelled.attrs.items()}
        return Variable(str(name), values, tuple(map(str, labelled.dims)), attrs)

    coords = {str(key): variable(key, each, each.to_numpy()) for key, each in array.coords.items()}
    return Scope(variable("data", array, array.variable), [Group(coords)])


def _channels(scope: Scope, axes: Axes) -> Channels | None:
    """Return the array's channels. Positions or names that cannot be used are left out."""
    members = scope.groups[0].members
    unplaced = {name: each for name, each in members.items() if role_of(name) not in ("R", "z")}
    faults = {}
    for left_out, each in (
        ("positions", scope),
        ("names", Scope(scope.samples, [Group(unplaced)])),
    ):
        try:
            channels = ChannelFinder(each, axes, HINTS).channels()
            break
        except InputError as error:
            faults[str(error)] = left_out
    else:
        channels = None
    for cause, left_out in faults.items():
        warn_user(f"the channels' {left_out} are not used, since {cause}")
    attrs = scope.samples.attrs
    is_ecei = "device" in attrs or as_text(attrs.get("units")) == "dT/T"
    return channels.on_ecei_grid() if channels and is_ecei else channels


def _rate(scope: Scope, axis: int, given: float | None) -> float:
    """Return the rate in Hz: the given one if the array's times allow it, or else the array's.

    Times count for more than the attribute `fs`, which outlives slicing and resampling.
    """
    stated = time = None
    with suppress(InputError):
        stated = ClockFinder(HINTS).find(scope, None).fs
    with suppress(InputError):
        time = find_time(scope, axis, HINTS)
    if time and (rate := _rate_of_times(scope, time, given, stated)):
        return rate
    if given and stated and not isclose(given, stated, rel_tol=RATE_TOLERANCE):
        warn_user(f"fs is {given:g} Hz, and the samples' attributes say {stated:g}: check it")
    if not (rate := given or stated):
        raise InputError("the samples have no times and no rate: give fs, in Hz")
    return rate


def _rate_of_times(
    scope: Scope, time: Variable, given: float | None, stated: float | None
) -> float | None:
    """Return what `_rate` does, or None if the times only count the samples."""
    vector = TimeVector(time)
    unit = find_unit(vector.unit or scope.unit_of(time, "time"), TIME_UNITS)
    is_count = time.values.dtype.kind in "iu" and not unit
    if is_count or time.size < 2:
        return None
    per_second = unit.per_si if unit else 1.0
    if expected := given or stated:
        with suppress(InputError):
            return fit_rate_and_start(vector, expected, time.name, per_second)[0]
    try:
        rate, start_s = fit_rate_and_start(vector, None, time.name, per_second)
    except InputError:
        cause = f"{time.name} is not evenly spaced"
        if not given:
            raise InputError(f"{cause}: choose a stretch without gaps") from None
        warn_user(f"{cause}, but the samples are analysed as one stretch at {given:g} Hz")
        return given
    if expected and not unit and unit_for_ratio(expected / rate):
        return expected
    if not given:
        for remark in (
            [] if unit else doubt_seconds(time.name, rate, start_s, time.size, HINTS.prefix)
        ):
            warn_user(remark)
        return rate
    if not isclose(rate, given, rel_tol=RATE_TOLERANCE):
        cause = f"fs is {given:g} Hz, and the samples' {time.name} runs at {rate:g}"
        if unit:
            raise InputError(f"{cause}: leave fs out, or correct the coordinate")
        warn_user(f"{cause} if it is in seconds: check fs")
    return given
