"""The arrays that go into an exported file, and the names that they and their labels get there."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray

from delta.model.channels import Channels

BLOCK_BYTES = 64 * 2**20
# The labels that say where a channel, or the middle and the two ends of a pair, lie.
POSITIONS = ("R", "z", "ref_R", "ref_z", "cmp_R", "cmp_z")

# A part of an array: its slice along each dimension, and its values.
Block = tuple[tuple[slice, ...], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class ExportedArray:
    """One variable of an exported file, whose values need not have been read yet.

    Attributes
    ----------
    origin
        The name that the user asked for, which may stand for several variables.
    array
        The variable's name, labels, attributes and type. Take the values from `blocks`.
    blocks
        A function that yields all the values, in parts that fit in memory.
    is_analysis
        Whether it is the stored result of one of the run's analyses.
    """

    origin: str
    array: xr.DataArray
    blocks: Callable[[], Iterable[Block]]
    is_analysis: bool = False

    @classmethod
    def of(cls, origin: str, array: xr.DataArray) -> "ExportedArray":
        """Return an array that has its own values, in memory or lazily."""
        return cls(origin, array, lambda: blocks_of(array.variable))

    @property
    def name(self) -> str:
        """The variable's name."""
        return str(self.array.name)

    def read(self) -> NDArray[Any]:
        """Return all the values at once."""
        whole = np.empty(self.array.shape, self.array.dtype)
        for key, values in self.blocks():
            whole[key] = values
        return whole


def steps_along(length: int, n_bytes: int) -> Iterator[slice]:
    """Cut an axis into slices that each hold about `BLOCK_BYTES` of an array of `n_bytes`."""
    step = max(BLOCK_BYTES * length // max(n_bytes, 1), 1)
    return (slice(first, min(first + step, length)) for first in range(0, length, step))


def blocks_of(variable: xr.Variable, axis: int = 0) -> Iterator[Block]:
    """Yield the values of a variable, which may be lazy, in blocks along one axis."""
    if not variable.ndim:
        yield (), variable.to_numpy()
        return
    for part in steps_along(variable.shape[axis], variable.nbytes):
        key = tuple(part if i == axis else slice(None) for i in range(variable.ndim))
        yield key, variable[key].to_numpy()


def labels_only(
    name: str,
    dims: tuple[str, ...],
    dtype: DTypeLike,
    coordinates: Mapping[str, Any],
    attributes: dict[str, Any],
) -> xr.DataArray:
    """Return an array whose values take no memory, and whose lazy coordinates stay unread."""
    labels = xr.Coordinates(coordinates, indexes={})
    zeros = np.broadcast_to(np.zeros((), dtype), [labels.sizes[dim] for dim in dims])
    return xr.Dataset({name: (dims, zeros, attributes)}, labels)[name]


def add_pair_positions(exported: ExportedArray, channels: Channels) -> ExportedArray:
    """Give an array of pairs the R and z of both channels and of their midpoint, where known."""
    array = exported.array
    if "pair" not in array.dims:
        return exported
    row_of = {name: row for row, name in enumerate(channels.names)}
    ref, cmp = ([row_of[name] for name in array[end].to_numpy()] for end in ("ref", "cmp"))
    positions = {}
    for name, values in zip("Rz", channels.positions, strict=True):
        if np.isfinite(values).any():
            positions[name] = (values[ref] + values[cmp]) / 2
            positions[f"ref_{name}"] = values[ref]
            positions[f"cmp_{name}"] = values[cmp]
    coordinates = {name: ("pair", values, {"units": "m"}) for name, values in positions.items()}
    return replace(exported, array=array.assign_coords(coordinates))


def with_unique_names(arrays: Iterable[ExportedArray]) -> Iterator[ExportedArray]:
    """Yield the arrays, with its origin appended to each name that an earlier one has."""
    taken: set[str] = set()
    for exported in arrays:
        name = exported.name
        while name in taken:
            name += f"_{exported.origin}"
        taken.add(name)
        yield replace(exported, array=exported.array.rename(name))


@dataclass
class Layout:
    """The variables of a NetCDF or MATLAB file, in which all of them share one set of names.

    Arrays share a dimension or a label wherever they agree on it. Otherwise the later one gets
    its origin appended to that name.

    Attributes
    ----------
    arrays
        The arrays, with their dimensions and labels renamed as need be.
    labels
        The coordinates of all the arrays, by name.
    sizes
        The length of each dimension.
    """

    arrays: list[ExportedArray] = field(default_factory=list)
    labels: dict[Hashable, xr.Variable] = field(default_factory=dict)
    sizes: dict[Hashable, int] = field(default_factory=dict)

    @classmethod
    def of(cls, arrays: list[ExportedArray]) -> "Layout":
        """Return the layout of arrays whose own names are unique."""
        layout = cls()
        names = {exported.name for exported in arrays}
        # Wherever a file has both, R and z are those of the channels and not of the pairs.
        of_channels = {
            name
            for exported in arrays
            for name in "Rz"
            if name in exported.array.coords and "pair" not in exported.array.dims
        }
        for exported in arrays:
            array = exported.array
            if "pair" in array.dims:
                array = array.rename({n: f"{n}_pair" for n in of_channels if n in array.coords})
            while conflicts := layout._conflicts(array, names):
                array = array.rename({name: f"{name}_{exported.origin}" for name in conflicts})
            layout.arrays.append(replace(exported, array=array))
            layout.labels.update(array.coords.variables)
            layout.sizes.update(array.sizes)
        return layout

    def label_arrays(self) -> list[ExportedArray]:
        """Return the labels as variables of their own."""
        return [
            ExportedArray.of(str(name), xr.DataArray(label.to_base_variable(), name=name))
            for name, label in self.labels.items()
        ]

    def _conflicts(self, array: xr.DataArray, array_names: set[str]) -> set[Hashable]:
        """Return an array's next dimension or labels that cannot keep their names."""
        labels = array.coords.variables
        for dim, size in array.sizes.items():
            along_dim = {name for name, label in labels.items() if label.dims == (dim,)}
            shared = [name for name in along_dim if name in self.labels]
            if (
                dim in array_names
                or self.sizes.get(dim, size) != size
                or (dim in self.labels and dim not in along_dim)
                or any(
                    not _are_equal(labels[name], self.labels[name])
                    for name in shared
                    if name == dim or self.labels[name].dims == (dim,)
                )
            ):
                return {dim, *along_dim}
        return {
            name
            for name, label in labels.items()
            if name not in array.dims
            and (
                name in array_names
                or name in self.sizes
                or (name in self.labels and not _are_equal(label, self.labels[name]))
            )
        }


def _are_equal(one: xr.Variable, other: xr.Variable) -> bool:
    """Compare two labels a block at a time, because the times of a long shot are large."""
    return (one.dims, one.shape) == (other.dims, other.shape) and all(
        np.array_equal(values, other[key], equal_nan=values.dtype.kind == other.dtype.kind == "f")
        for key, values in blocks_of(one)
    )
