"""Write arrays as a MATLAB file of version 5.

SciPy writes the text and the structs. It would need each array whole and a copy of it, so arrays
of numbers are written here, a part at a time, as MathWorks's "MAT-File Format" lays them out.
"""

import re
import struct
import tempfile
from collections.abc import Hashable, Iterable, Iterator, Mapping
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import savemat

from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.results.export.arrays import ExportedArray, Layout, steps_along

# MATLAB loads variables of under 2 GiB from this format. Their headers count too.
MAX_VARIABLE_BYTES = 2**31 - 1024
MAX_NAME_LENGTH = 63
KEYWORDS = (
    *("break", "case", "catch", "classdef", "continue", "else", "elseif", "end", "for", "function"),
    *("global", "if", "otherwise", "parfor", "persistent", "return", "spmd", "switch", "try"),
    "while",
)
# Every file has two structs with these names.
ATTRIBUTES = "attributes"
PROVENANCE = "provenance"
# For each type of number, the format's codes of the array's class and of its data element.
TYPE_CODES = {
    **{"float64": (6, 9), "float32": (7, 7), "int8": (8, 1), "uint8": (9, 2), "int16": (10, 3)},
    **{"uint16": (11, 4), "int32": (12, 5), "uint32": (13, 6), "int64": (14, 12)},
    "uint64": (15, 13),
}
MATRIX_ELEMENT = 14
COMPLEX_FLAG = 0x800


def require_within_limit(arrays: list[ExportedArray]) -> None:
    """Raise InputError if MATLAB could not load one of the arrays, or one of their labels."""
    for exported in arrays:
        for part in (exported.array, *exported.array.coords.values()):
            if part.nbytes > MAX_VARIABLE_BYTES:
                raise InputError(
                    f"{part.name} takes at least {format_bytes(part.nbytes)}, and a variable in a "
                    f".mat file holds {format_bytes(MAX_VARIABLE_BYTES)}: choose fewer times, "
                    "frequencies, pairs or channels, or write NetCDF (.nc), which MATLAB reads "
                    "with ncread"
                )


def write_mat(path: Path, arrays: list[ExportedArray], provenance: dict[str, str]) -> None:
    """Write each array and each label as a variable, with their attributes in one struct."""
    layout = Layout.of(arrays)
    variables = [*layout.arrays, *layout.label_arrays()]
    wanted = [*(variable.name for variable in variables), *layout.sizes]
    names = _valid_names(wanted, reserved=(ATTRIBUTES, PROVENANCE))
    attributes = {}
    for variable in variables:
        array = variable.array
        dims = np.array([names[dim] for dim in array.dims], str)
        labels = np.array([names[label] for label in array.coords], str)
        attributes[names[variable.name]] = _struct(array.attrs | {"dims": dims, "coords": labels})
    with path.open("wb") as file:
        _append_whole(file, {PROVENANCE: provenance, ATTRIBUTES: attributes})
        for variable in variables:
            array = variable.array
            if array.ndim and array.size and array.dtype.kind in "iufc":
                with tempfile.TemporaryFile(dir=path.parent) as spool:
                    _append_in_parts(file, names[variable.name], variable, spool)
            else:
                _append_whole(file, {names[variable.name]: _as_matlab(variable.read())})


def _append_whole(file: IO[bytes], variables: Mapping[str, object]) -> None:
    savemat(file, variables, long_field_names=True, oned_as="column")


def _append_in_parts(file: IO[bytes], name: str, exported: ExportedArray, spool: IO[bytes]) -> None:
    """Append an array of numbers. `spool` is an empty file that holds its blocks meanwhile."""
    array = exported.array
    is_complex = array.dtype.kind == "c"
    components = [np.real, np.imag] if is_complex else [np.real]
    dtype = np.finfo(array.dtype).dtype if is_complex else array.dtype
    class_code, data_code = TYPE_CODES[dtype.name]
    shape = array.shape + (1,) * (array.ndim == 1)
    header = (
        _element(np.array([class_code + COMPLEX_FLAG * is_complex, 0], np.uint32))
        + _element(np.array(shape, np.int32))
        + _element(np.frombuffer(name.encode(), np.int8))
    )
    n_bytes = array.size * dtype.itemsize
    padding = bytes(-n_bytes % 8)
    data_tag = _tag(data_code, n_bytes)
    n_data_bytes = len(components) * (len(data_tag) + n_bytes + len(padding))
    file.write(_tag(MATRIX_ELEMENT, len(header) + n_data_bytes) + header)

    # MATLAB's first index runs fastest. That is the transposed array, in NumPy's order.
    places = []
    for key, values in exported.blocks():
        indices = [range(size)[part] for size, part in zip(array.shape, key, strict=True)]
        places.append((spool.tell(), indices[::-1]))
        spool.write(np.ascontiguousarray(values.T, array.dtype).data)
    for component in components:
        file.write(data_tag)
        for slab in _slabs(spool, places, array.shape[::-1], array.dtype):
            file.write(np.ascontiguousarray(component(slab)).data)
        file.write(padding)


def _slabs(
    spool: IO[bytes],
    places: list[tuple[int, list[range]]],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
) -> Iterator[NDArray[Any]]:
    """Yield an array in consecutive parts along its first axis, from the blocks in a file.

    `places` has each block's position in the file, and its indices along each axis of the array.
    """
    for part in steps_along(shape[0], prod(shape) * dtype.itemsize):
        slab = np.empty((part.stop - part.start, *shape[1:]), dtype)
        for position, (rows, *others) in places:
            first = max(rows.start, part.start)
            stop = min(rows.stop, part.stop)
            if first < stop:
                columns = (slice(each.start, each.stop) for each in others)
                target = slab[slice(first - part.start, stop - part.start), *columns]
                spool.seek(position + (first - rows.start) * target[0].nbytes)
                target[...] = np.frombuffer(spool.read(target.nbytes), dtype).reshape(target.shape)
        yield slab


def _tag(code: int, n_bytes: int) -> bytes:
    return struct.pack("=II", code, n_bytes)


def _element(values: NDArray[Any]) -> bytes:
    """Return values as a data element: their type and length, and then up to a multiple of 8."""
    _, code = TYPE_CODES[values.dtype.name]
    return _tag(code, values.nbytes) + values.tobytes() + bytes(-values.nbytes % 8)


def _as_matlab(values: NDArray[Any]) -> object:
    """Return text as a string or a cell array of strings, and numbers as they are."""
    if values.dtype.kind in "UO":
        return values.astype(object) if values.ndim else values.item()
    return values


def _struct(fields: Mapping[Hashable, Any]) -> dict[str, object]:
    names = _valid_names(fields)
    return {names[name]: _as_matlab(np.array(value)) for name, value in fields.items()}


def _valid_names(names: Iterable[Hashable], reserved: Iterable[str] = ()) -> dict[Hashable, str]:
    """Return a distinct MATLAB identifier for each name. A name that is one already stays."""
    wanted = {name: _identifier(str(name)) for name in names}
    taken = set(reserved)
    valid = {}
    for name in sorted(wanted, key=lambda name: wanted[name] != name):
        identifier = wanted[name]
        number = 1
        while identifier in taken:
            number += 1
            identifier = f"{wanted[name][: MAX_NAME_LENGTH - 1 - len(str(number))]}_{number}"
        taken.add(identifier)
        valid[name] = identifier
    return valid


def _identifier(name: str) -> str:
    identifier = re.sub(r"\W", "_", name, flags=re.ASCII)
    if not identifier[:1].isalpha() or identifier in KEYWORDS:
        identifier = f"x{identifier}"
    return identifier[:MAX_NAME_LENGTH]
