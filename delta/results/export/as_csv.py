"""Write arrays as CSV for a spreadsheet, with one line for each value."""

import csv
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain, repeat
from math import isnan
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from delta.errors import InputError
from delta.results.export.arrays import POSITIONS, ExportedArray

# A spreadsheet opens this many lines below the heading, and this many characters in a cell.
MAX_LINES = 2**20 - 1
MAX_CELL_LENGTH = 2**15 - 1
# A time is written with 12 digits if they give it to this precision, and otherwise exactly.
TIME_PRECISION_S = 1e-9
# This matches wherever a spreadsheet may begin a cell, whichever separator it assumes, and would
# take that cell for a formula.
FORMULA_START = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def require_within_limit(arrays: list[ExportedArray]) -> None:
    """Raise InputError if a spreadsheet could not open the table of these arrays."""
    n_lines = sum(exported.array.size for exported in arrays)
    if n_lines > MAX_LINES:
        raise InputError(
            f"the selection has at least {n_lines:,} values, and a spreadsheet holds "
            f"{MAX_LINES:,}: choose fewer analyses, times, frequencies, pairs or channels, or "
            "write NetCDF (.nc)"
        )


def write_csv(path: Path, arrays: list[ExportedArray], provenance: dict[str, str]) -> None:
    """Write arrays as one table.

    A table of stored analyses alone has only their positions after the unit. Any other also has
    the remaining labels, each array's attributes in its first line, and the provenance.
    """
    labelled = [exported.array for exported in arrays]
    is_plain = all(exported.is_analysis for exported in arrays)
    labels = [label for array in labelled for label in array.coords.values()]
    kinds = {array.dtype.kind for array in labelled}
    headings = [
        "analysis",
        *(_heading(array[name]) for array in labelled for name in _index_names(array)),
        "value",
        *["imaginary"] * ("c" in kinds),
        "unit",
        *["text"] * ("O" in kinds),
        *(_heading(label) for label in labels if label.name in POSITIONS or not is_plain),
        *(() if is_plain else ("attributes", "provenance")),
    ]
    headings = list(dict.fromkeys(headings))
    in_first_line = iter([_describe(provenance)])
    # With the byte order mark, Excel knows that the file is UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(map(_text_cell, headings))
        for exported in arrays:
            columns = _columns(exported) | {"provenance": chain(in_first_line, repeat(""))}
            cells = (columns.get(heading, repeat("")) for heading in headings)
            writer.writerows(zip(*cells, strict=False))


def _index_names(array: xr.DataArray) -> list[Hashable]:
    """Return the names of the labels that say where in the array a value belongs."""
    return [name for dim in array.dims for name in (["ref", "cmp"] if dim == "pair" else [dim])]


def _heading(label: xr.DataArray) -> str:
    unit = label.attrs.get("units")
    return f"{label.name} ({unit})" if unit else str(label.name)


def _columns(exported: ExportedArray) -> dict[str, Iterable[str]]:
    """Return the cells of an array's lines, by heading. A constant column has no end."""
    array = exported.array
    values = exported.read()
    labels = [array[name] for name in {*_index_names(array), *array.coords}]
    attributes = {name: value for name, value in array.attrs.items() if name != "units"}
    columns: dict[str, Iterable[str]] = {
        **{_heading(label): _label_cells(label, array) for label in labels},
        "analysis": repeat(_text_cell(exported.name)),
        "unit": repeat(_text_cell(array.attrs.get("units", ""))),
        "attributes": chain([_describe(attributes)], repeat("")),
    }
    if values.dtype.kind == "O":
        return columns | {"text": map(_text_cell, values.flat)}
    if values.dtype.kind == "b":
        values = values.astype(np.int8)
    if values.dtype.kind == "c":
        columns["imaginary"] = map(_value_cell, values.imag.flat, values.real.flat)
    return columns | {"value": map(_value_cell, values.real.flat, values.real.flat)}


def _label_cells(label: xr.DataArray, array: xr.DataArray) -> Iterator[str]:
    """Return a label's cell for each value of the array."""
    is_time = label.attrs.get("units") == "s"
    cells = [_label_cell(value, is_time) for value in label.to_numpy().ravel().tolist()]
    shaped = xr.Variable(label.dims, np.array(cells, object).reshape(label.shape))
    spread = xr.DataArray(shaped).broadcast_like(xr.DataArray(array.variable))
    return iter(spread.transpose(*array.dims).to_numpy().flat)


def _label_cell(label: str | float, is_time: bool = False) -> str:
    if isinstance(label, str):
        return _text_cell(label)
    text = "" if isnan(label) else f"{label:.12g}"
    return repr(label) if is_time and text and abs(float(text) - label) > TIME_PRECISION_S else text


def _value_cell(component: Any, real: Any) -> str:
    """Format a part of a value with the digits of its type, or leave it empty for a NaN."""
    return "" if isnan(real) else str(component)


def _text_cell(text: str) -> str:
    """Return text with an apostrophe wherever that keeps it from being taken for a formula."""
    return FORMULA_START.sub(r"\1'", text)


def _describe(attributes: Mapping[Any, Any]) -> str:
    """Return attributes as the text of one cell, in the form `name=value | name=value`."""
    items = (
        f"{name}={' '.join(map(str, np.ravel(value).tolist()))}"
        for name, value in attributes.items()
    )
    return _text_cell(" | ".join(items))[:MAX_CELL_LENGTH]
