"""ADIOS2's BP files, whose variables may have been written once or at each step."""

from contextlib import ExitStack, closing
from itertools import accumulate
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.sources.conventions.roles import role_of
from delta.sources.conventions.variables import Group, Variable, below
from delta.sources.files.file_array import as_ranges
from delta.sources.files.formats.base import ArrayFormat
from delta.sources.files.formats.bp.reader import BpReader, Piece

Shapes = list[tuple[int, ...]]
STEPS_REMEDY = (
    "set source.options.steps to samples if each step is one time, or to blocks if each is a "
    "stretch of time"
)


class BpFormat(ArrayFormat):
    """The formats BP4 and BP5, which are folders."""

    def recognises(self, path: Path) -> bool:
        """Return whether the folder has ADIOS2's index."""
        return (path / "md.idx").is_file()

    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """List the variables, each with all its steps as one array."""
        reader = resources.enter_context(closing(BpReader(path)))
        arrays = {name: each for name, each in reader.variables.items() if isinstance(each, tuple)}
        are_blocks = _are_blocks({name: each[1] for name, each in arrays.items()}, settings)
        attrs = {name.strip("/"): value for name, value in reader.attributes.items()}
        variables = {}
        for name, (dtype, shapes) in arrays.items():
            key = name.strip("/")
            short = key.rpartition("/")[2]
            if role_of(short) not in (None, "time") and _repeats(reader, name, dtype, shapes):
                shapes = shapes[:1]  # Positions and the like are often repeated at each step.
            time_axis = 0 if settings.axes and settings.axes[0] == "time" else len(shapes[0]) - 1
            axis = time_axis if shapes[0] and (are_blocks or len(shapes) == 1) else None
            values = _Steps(reader, name, np.dtype(dtype), shapes, axis)
            dims = ("time", *[""] * len(shapes[0])) if axis is None and len(shapes) > 1 else ()
            chunks = (1,) * len(values.shape)
            variables[key] = Variable(short, values, dims, below(key, attrs), chunks)
        texts = {
            name.strip("/"): each for name, each in reader.variables.items() if name not in arrays
        }
        return Group.from_paths(variables, texts | attrs)


def _repeats(reader: BpReader, name: str, dtype: str, shapes: Shapes) -> bool:
    """Return whether a variable has the same values at its last step as at its first."""
    if len(shapes) == 1 or len(set(shapes)) > 1:
        return False
    count = list(shapes[0])
    pieces = [(step, [0] * len(count), count) for step in (0, len(shapes) - 1)]
    first, last = reader.read(name, np.dtype(dtype), pieces).reshape(2, -1)
    return np.array_equal(first, last, equal_nan=True)


def _are_blocks(shapes: dict[str, Shapes], settings: SourceSettings) -> bool:
    """Return whether each step is a stretch of time, and not one time."""
    given = settings.options.get("steps")
    if given not in (None, "samples", "blocks"):
        raise InputError(f"source.options.steps cannot be {given!r}: {STEPS_REMEDY}")
    stepped = {name.rpartition("/")[2]: each for name, each in shapes.items() if len(each) > 1}
    arrays = {name: each for name, each in stepped.items() if each[0] and not role_of(name)}
    if given or not arrays:
        return given == "blocks"
    name, largest = max(arrays.items(), key=lambda item: prod(item[1][0]))
    times = [each[0] for key, each in stepped.items() if role_of(key) == "time"]
    if times and prod(times[0]) > 1:
        return True
    # One time a step may also be that of a block's start.
    if times and len(largest) > max(largest[0]):
        return False
    raise InputError(f"{name} has {len(largest)} steps of shape {largest[0]}: {STEPS_REMEDY}")


class _Steps:
    """A variable's steps as one `Sliceable`: joined along `axis`, or else along a new first."""

    def __init__(
        self, reader: BpReader, name: str, dtype: np.dtype[Any], shapes: Shapes, axis: int | None
    ) -> None:
        self._reader = reader
        self._name = name
        self._axis = axis
        self.dtype = dtype
        others = {shape if axis is None else shape[:axis] + shape[axis + 1 :] for shape in shapes}
        self._is_regular = len(others) == 1
        if axis is None:
            self.shape = (len(shapes), *shapes[0])
        else:
            self._starts = list(accumulate((shape[axis] for shape in shapes), initial=0))
            self.shape = (*shapes[0][:axis], self._starts[-1], *shapes[0][axis + 1 :])

    def __getitem__(self, key: Any) -> Any:
        if not self._is_regular:
            raise InputError(f"{self._name} changes its shape between steps: write it with one")
        ranges = as_ranges(key, self.shape)
        start, count = [each.start for each in ranges], list(map(len, ranges))
        if not prod(count):
            return np.empty(count, self.dtype)
        if (axis := self._axis) is None:
            pieces: list[Piece] = [(step, start[1:], count[1:]) for step in ranges[0]]
            return self._reader.read(self._name, self.dtype, pieces).reshape(count).copy()
        pieces = []
        for step, (low, high) in enumerate(zip(self._starts, self._starts[1:], strict=False)):
            if overlap := range(max(low, ranges[axis].start), min(high, ranges[axis].stop)):
                start[axis], count[axis] = overlap.start - low, len(overlap)
                pieces.append((step, start.copy(), count.copy()))
        values = self._reader.read(self._name, self.dtype, pieces)
        parts = np.split(values, list(accumulate(prod(each) for *_, each in pieces))[:-1])
        shaped = (part.reshape(each) for part, (*_, each) in zip(parts, pieces, strict=True))
        return np.concatenate(list(shaped), axis)
