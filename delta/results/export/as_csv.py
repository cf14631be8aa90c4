"""Write results as CSV for a spreadsheet, with one line for each value."""

import csv
import re
from collections.abc import Iterator
from math import isnan
from pathlib import Path

import numpy as np
import xarray as xr

from delta.errors import InputError
from delta.results.export.selection import SelectedResult

# A spreadsheet opens this many lines below the heading.
MAX_LINES = 2**20 - 1
# This matches wherever a spreadsheet may begin a cell, whichever separator it assumes, and would
# take that cell for a formula.
FORMULA_START = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def write_csv(path: Path, results: list[SelectedResult]) -> None:
    """Write results as one table, or raise InputError if a spreadsheet could not open it."""
    n_lines = sum(result.array.size for result in results)
    if n_lines > MAX_LINES:
        raise InputError(
            f"the selection has {n_lines:,} values, and a spreadsheet holds {MAX_LINES:,}: "
            "choose fewer analyses, times, frequencies or pairs, or write NetCDF (.nc)"
        )
    labels = dict.fromkeys(column for result in results for column in _label_columns(result.array))
    columns = ["analysis", *labels, "value", "unit"]
    if any(result.array.dtype.kind == "c" for result in results):
        columns.insert(-1, "imaginary")
    # With the byte order mark, Excel knows that the file is UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, columns)
        writer.writerow({column: _cell(column) for column in columns})
        for result in results:
            writer.writerows(_lines(result))


def _label_columns(array: xr.DataArray) -> dict[str, xr.DataArray]:
    """Return the coordinates that say where a value belongs, by the heading of their column."""
    columns = {}
    for dim in array.dims:
        for name in ["ref", "cmp"] if dim == "pair" else [str(dim)]:
            unit = array[name].attrs.get("units")
            columns[f"{name} ({unit})" if unit else name] = array[name]
    return columns


def _lines(result: SelectedResult) -> Iterator[dict[str, str]]:
    """Yield the cells of each value's line, by column. A NaN leaves its cell empty."""
    array = result.array
    values = np.concatenate([block for _, block in result.blocks()], array.get_axis_num("time"))
    common = {"analysis": _cell(result.output.name), "unit": _cell(result.output.unit)}
    labels = [
        (column, array.get_axis_num(label.dims[0]), list(map(_cell, label.to_numpy().tolist())))
        for column, label in _label_columns(array).items()
    ]
    for index, value in np.ndenumerate(values):
        line = common | {column: cells[index[axis]] for column, axis, cells in labels}
        if not isnan(value.real):
            line["value"] = str(value.real)
            if values.dtype.kind == "c":
                line["imaginary"] = str(value.imag)
        yield line


def _cell(label: str | float) -> str:
    """Format a label. An apostrophe keeps text from being taken for a formula."""
    return FORMULA_START.sub(r"\1'", label) if isinstance(label, str) else f"{label:.12g}"
