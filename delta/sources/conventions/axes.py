"""Finds which axis of the samples is the time, and which array holds the times."""

from typing import NamedTuple

from delta.errors import InputError, suggest
from delta.sources.conventions.hints import Hints
from delta.sources.conventions.roles import is_own_name, mentions_time, role_of
from delta.sources.conventions.units import TIME_UNITS, find_unit, squash, stated_unit
from delta.sources.conventions.variables import Scope, Variable, is_time
from delta.sources.conventions.vectors import TimeVector

SAMPLE_DIMS = ("sample", "samples", "nsamples", "frame", "frames", "nt", "ntime")
CHANNEL_DIMS = (
    *("channel", "channels", "chan", "ch", "nchannels"),
    *("coil", "probe", "sensor", "chord", "detector"),
)
ROW_DIMS = ("row", "rows", "y", "z", "ny", "nz", "v", "vertical", "height", "poloidal")
COLUMN_DIMS = ("column", "columns", "col", "x", "r", "nx", "nr", "h", "horizontal", "radial")
# With one of these, three axes are no camera's.
OTHER_DIMS = (*CHANNEL_DIMS, "shot", "segment", "chunk", "block", "trigger", "component")
COMPLEX_DIMS = ("iq", "complex", "ri", "reim")
COMPLEX_REMEDY = "store the amplitude, the phase, or I and Q as channels of their own"


class Axes(NamedTuple):
    """The meaning of each axis of the samples.

    Attributes
    ----------
    time
        The number of the time's axis.
    channels
        Those of the others: none, that of the channels, or a camera's rows and then its columns.
    """

    time: int
    channels: tuple[int, ...]


def find_axes(scope: Scope, hints: Hints) -> Axes:
    """Return the meaning of the samples' axes, or raise InputError if there is more than one."""
    samples = scope.samples
    shape = samples.shape
    if not 1 <= len(shape) <= 3 or 0 in shape:
        raise InputError(
            f"its samples have shape {shape}: store them as (channel, time) or (row, column, time)"
        )
    dims = _plain_dims(samples)
    if any(dim in COMPLEX_DIMS and n == 2 for dim, n in zip(dims, shape, strict=True)):
        raise InputError(f"its samples are complex, along {samples.dims}: {COMPLEX_REMEDY}")
    named = named_time_axis(scope)
    if hints.axes and len(shape) > 1 and not (samples.is_column_major and len(shape) == 2):
        return _stated_axes(samples, hints, named)
    time = _unnamed_time_axis(scope, hints) if named is None else named
    others = [axis for axis in range(len(shape)) if axis != time]
    if len(others) == 2:
        if any(dims[axis] in OTHER_DIMS for axis in others) and min(shape) > 1:
            raise InputError(
                f"its samples have the dimensions {samples.dims}, which are not a camera's: store "
                f"them as (channel, time), or name row, column and time in {hints.prefix}axes"
            )
        if dims[others[0]] in COLUMN_DIMS or dims[others[1]] in ROW_DIMS:
            others.reverse()
    return Axes(time, tuple(others))


def find_time(scope: Scope, axis: int, hints: Hints) -> Variable | None:
    """Return the array with the times along this axis of the samples, or None if there is none."""
    samples = scope.samples
    n_samples = samples.shape[axis]
    if hints.time is False:
        return None
    if hints.time:
        return _require_fit(_chosen_time(scope, hints), n_samples, hints)
    dim = samples.dims[axis] if samples.dims else ""
    coordinate = scope.find(dim) if dim else None
    if coordinate and coordinate is not samples and _is_time_coordinate(coordinate):
        return _require_fit(coordinate, n_samples, hints)
    candidates = [
        (distance, variable)
        for distance, variable in scope.with_role("time")
        if variable.size > 1 and not _is_on_other_dim(variable, dim)  # One alone is a date.
    ]
    fitting = [(d, each) for d, each in candidates if _holds_times(each, n_samples)]
    nearest = [each for distance, each in fitting if distance == fitting[0][0]]
    if nearest:
        return _choose(nearest, scope, hints)
    for distance, variable in candidates:
        if distance <= 1 and must_be_time(variable):
            _require_fit(variable, n_samples, hints)
    return None


def _base_name(dim: str) -> str:
    return dim.rpartition("/")[2]


def _is_time_coordinate(variable: Variable) -> bool:
    unit = stated_unit(variable.name, variable.attrs, TIME_UNITS)
    return is_time(variable) or bool(find_unit(unit, TIME_UNITS))


def _is_on_other_dim(variable: Variable, dim: str) -> bool:
    return bool(dim and any(variable.dims)) and dim not in variable.dims


def must_be_time(variable: Variable) -> bool:
    """Return whether a variable's name leaves no doubt, as "time" does and "T" does not."""
    return role_of(variable.name) == "time" and squash(variable.name).startswith("time")


def _is_numbers(variable: Variable) -> bool:
    return variable.is_vector and variable.values.dtype.kind in "iufmM"


def _holds_times(variable: Variable, n_samples: int) -> bool:
    if not (_is_numbers(variable) and variable.size == n_samples):
        return False
    return must_be_time(variable) or TimeVector(variable).rises


def _choose(times: list[Variable], scope: Scope, hints: Hints) -> Variable:
    """Return the one among equally near time axes that is the samples'."""
    own = squash(scope.samples.name)
    spellings = [own + word for word in ("time", "times", "timebase")] + ["time" + own]
    for chosen in (
        [each for each in times if squash(each.name) in spellings],
        [each for each in times if is_own_name(each.name, "time")][:1],
        [each for each in times if role_of(each.name) == "time"],
        times,
    ):
        if len(chosen) == 1:
            return chosen[0]
    names = " and ".join(each.name for each in times[:4])
    raise InputError(f"{names} could each be its time: name one in {hints.prefix}time")


def _chosen_time(scope: Scope, hints: Hints) -> Variable:
    assert hints.time
    if time := scope.find(hints.time) or scope.named(hints.time):
        return time
    names = [each.name for group in scope.groups for each in group.variables if each.is_vector]
    remedy = suggest(hints.time, names) if names else "remove it"
    raise InputError(f"it has no array {hints.time!r} for {hints.prefix}time: {remedy}")


def _require_fit(time: Variable, n_samples: int, hints: Hints) -> Variable:
    if _is_numbers(time) and time.size == n_samples:
        return time
    key = hints.prefix
    raise InputError(
        f"{time.name} has shape {time.shape} and type {time.values.dtype}, but there are "
        f"{n_samples} samples: state the order of the axes in {key}axes if it is not (channel, "
        f"time), name another array in {key}time, or set that to false and give {key}fs"
    )


def _plain_dims(samples: Variable) -> list[str]:
    return [squash(_base_name(dim)) for dim in samples.dims] or [""] * len(samples.shape)


def named_time_axis(scope: Scope) -> int | None:
    """Return the axis that the names of the dimensions make the time, or None."""
    dims = _plain_dims(scope.samples)

    def is_time_dim(dim: str) -> bool:
        coordinate = scope.find(dim) if dim else None
        return mentions_time(_base_name(dim)) or bool(
            coordinate and _is_time_coordinate(coordinate)
        )

    for found in (
        [axis for axis, dim in enumerate(scope.samples.dims) if is_time_dim(dim)],
        [axis for axis, dim in enumerate(dims) if dim in SAMPLE_DIMS],
        [axis for axis, dim in enumerate(dims) if dim not in CHANNEL_DIMS],
    ):
        if len(found) == 1:
            return found[0]
    return None


def _stated_axes(samples: Variable, hints: Hints, named: int | None) -> Axes:
    assert hints.axes
    key = f"{hints.prefix}axes"
    if len(hints.axes) != len(samples.shape):
        raise InputError(
            f"its samples have shape {samples.shape}, and {key} names {len(hints.axes)} axes: "
            "name channel and time for two, or row, column and time for three"
        )
    time = hints.axes.index("time")
    if named not in (None, time):
        raise InputError(f"its samples have the dimensions {samples.dims}: correct or remove {key}")
    others = (name for name in ("channel", "row", "column") if name in hints.axes)
    return Axes(time, tuple(map(hints.axes.index, others)))


def _unnamed_time_axis(scope: Scope, hints: Hints) -> int:
    """Return the time's axis by the length of a time array, or else by the samples' shape."""
    samples = scope.samples
    shape = samples.shape
    last = len(shape) - 1
    longest = max(shape)
    if samples.is_vector:
        return shape.index(longest)
    times = [_chosen_time(scope, hints)] if hints.time else []
    times = times or [variable for _, variable in scope.with_role("time")]
    for time in times:
        is_sure = hints.time or must_be_time(time) or time.size == longest
        if is_sure and time.size > 1 and time.size in shape and _holds_times(time, time.size):
            if shape[last] == time.size:
                return last
            if shape[0] == time.size:
                return 0
    # A record with more channels than samples is far more often a transposed one.
    if shape[last] == longest:
        return last
    if samples.is_column_major and len(shape) == 2:
        return 0
    count = " x ".join(map(str, shape[:-1]))
    order = "(channel, time)" if len(shape) == 2 else "(row, column, time)"
    example = "[time, channel]" if len(shape) == 2 else "[time, row, column]"
    raise InputError(
        f"its samples have shape {shape}, which would be {count} channels: store the samples as "
        f"{order}, or state their order in {hints.prefix}axes, such as {example}"
    )
