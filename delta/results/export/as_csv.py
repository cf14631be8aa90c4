"""CSV for a spreadsheet: a line for each value."""

import csv
import re
from collections.abc import Iterator
from math import isnan
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from delta.errors import InputError
from delta.results.export.selecting import Part

MAX_LINES = 2**20 - 1  # that a spreadsheet opens
# Where a spreadsheet may begin a cell, whichever separator it assumes, and would see a formula.
FORMULA = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def write_csv(path: Path, parts: list[Part]) -> None:
    if (n_lines := sum(part.array.size for part in parts)) > MAX_LINES:
        raise InputError(
            f"the selection has {n_lines:,} values, and a spreadsheet holds {MAX_LINES:,}: "
            "choose fewer analyses, times, frequencies or pairs, or write NetCDF (.nc)"
        )
    labels = dict.fromkeys(column for part in parts for column in _labels(part.array))
    is_complex = any(part.array.dtype.kind == "c" for part in parts)
    columns = ["analysis", *labels, "value", *["imaginary"] * is_complex, "unit"]
    # With the byte order mark, Excel knows that it is UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, columns)
        writer.writerow({column: _text(column) for column in columns})
        for part in parts:
            writer.writerows(_lines(part))


def _labels(array: xr.DataArray) -> dict[str, xr.DataArray]:
    names = [name for dim in array.dims for name in (["ref", "cmp"] if dim == "pair" else [dim])]
    units = [array[name].attrs.get("units") for name in names]
    return {
        f"{name} ({unit})" if unit else str(name): array[name]
        for name, unit in zip(names, units, strict=True)
    }


def _lines(part: Part) -> Iterator[dict[str, Any]]:
    array = part.array
    values = np.concatenate([block for _, block in part.blocks()], array.get_axis_num("time"))
    same = {"analysis": _text(part.output.name), "unit": _text(part.output.unit)}
    labels = [
        (column, array.get_axis_num(label.dims[0]), list(map(_label, label.to_numpy().tolist())))
        for column, label in _labels(array).items()
    ]
    for index, value in np.ndenumerate(values):
        line = same | {column: cells[index[axis]] for column, axis, cells in labels}
        if not isnan(value.real):
            line |= {"value": str(value.real)}
            line |= {"imaginary": str(value.imag)} if values.dtype.kind == "c" else {}
        yield line


def _label(value: str | float) -> str:
    return _text(value) if isinstance(value, str) else f"{value:.12g}"


def _text(text: str) -> str:
    """An apostrophe keeps a name from being taken for a formula."""
    return FORMULA.sub(r"\1'", text)
