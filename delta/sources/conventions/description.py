"""Puts together all that can be told about an array of samples, short of reading them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from delta.errors import InputError
from delta.model.channels import Channels
from delta.sources.conventions.axes import COMPLEX_REMEDY, Axes, find_axes, find_time
from delta.sources.conventions.channels import ChannelFinder
from delta.sources.conventions.clock import Clock, ClockFinder
from delta.sources.conventions.hints import Hints
from delta.sources.conventions.packing import Packing, unclear_scaling
from delta.sources.conventions.variables import Scope, Variable


@dataclass(frozen=True)
class Description:
    """How an array of samples is to be read.

    Attributes
    ----------
    samples, axes, packing
        The array, the meaning of its axes, and that of its numbers.
    mask
        An array of the same shape that is true where a sample is missing, or None.
    channels, clock
        The channels, a camera's row by row, and the samples' times.
    units
        The units in which the "samples", the "time" and the "positions" were read, as far as the
        file has them.
    remarks
        What a user should check, as sentences.
    """

    samples: Variable
    axes: Axes
    packing: Packing
    mask: Variable | None
    channels: Channels
    clock: Clock
    units: dict[str, str]
    remarks: list[str]

    @property
    def n_samples(self) -> int:
        """The number of samples of each channel."""
        return self.samples.shape[self.axes.time]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the samples' values, which has NaN if any can be missing."""
        return np.result_type(self.packing.dtype, np.float32) if self.mask else self.packing.dtype


def describe(
    scope: Scope,
    hints: Hints,
    *,
    clocks: ClockFinder | None = None,
    name: str | None = None,
    place: tuple[int, int] | None = None,
) -> Description:
    """Describe the samples of `scope`, or raise InputError if they have no single reading.

    Parameters
    ----------
    scope
        The samples, and what lies beside them.
    hints
        The user's settings.
    clocks
        A finder that the arrays of one file share.
    name
        The channel's name, if the array has one channel and nothing else names it.
    place
        If the array is one of a group's channels: its number, and how many there are.
    """
    samples = scope.samples
    _require_real(samples.values.dtype)
    axes = find_axes(scope, hints)
    finder = ChannelFinder(scope, axes, hints, place)
    channels = finder.channels(name)
    clock = (clocks or ClockFinder(hints)).find(scope, find_time(scope, axes.time, hints))
    remarks = [*clock.remarks, *finder.remarks]
    if unclear := unclear_scaling(samples.attrs):
        remarks.append(
            f"the samples' {' and '.join(unclear)} may be a calibration, which is not applied: "
            "only scale_factor and add_offset are"
        )
    mask = scope.named(f"{samples.name}_mask", "mask")
    if mask and not (mask.shape == samples.shape and mask.values.dtype.kind in "biu"):
        remarks.append(f"{mask.name} is not applied: it needs true or false for each sample")
        mask = None
    units = {"samples": scope.unit_of(samples, None), "time": clock.unit, "positions": finder.unit}
    return Description(
        samples,
        axes,
        Packing.of(samples.values.dtype, samples.attrs, len(channels)),
        None if mask is samples else mask,
        channels,
        clock,
        {key: unit for key, unit in units.items() if unit},
        remarks,
    )


def _require_real(dtype: np.dtype[Any]) -> None:
    parts = {name.lower() for name in dtype.names or ()}
    if dtype.kind == "c" or parts in ({"real", "imag"}, {"r", "i"}, {"re", "im"}, {"i", "q"}):
        raise InputError(f"its samples are complex, of type {dtype}: {COMPLEX_REMEDY}")
    if dtype.kind not in "iuf":
        raise InputError(f"its samples are of type {dtype}: store integers or real numbers")
