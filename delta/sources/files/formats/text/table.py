"""Reads a table in text with pandas, a block of rows at a time, into a temporary file."""

import io
import re
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.sources.conventions.roles import mentions_time, role_of
from delta.sources.conventions.units import squash
from delta.sources.conventions.variables import Group, Variable
from delta.sources.conventions.vectors import TimeVector
from delta.sources.files.file_array import FileArray, as_ranges
from delta.sources.files.formats.base import ArrayFormat
from delta.sources.files.formats.text.layout import MISSING, SPACE, Layout, find_layout, is_row

PROBE_BYTES = 2**16
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
HEAD_LINES = 400
HEAD_CHARACTERS = 2**21
BLOCK_CHARACTERS = 2**22
# Looking at each line takes half as long as parsing it, so that is left out where all begin well.
_MAY_BE_NO_ROW = re.compile(r"\n *+[^-+.\d]")
INDEX_NAMES = ("", "index", "idx", "i", "n", "no", "nr", "row", "sample", "samples", "sequence")


class TextFormat(ArrayFormat):
    """A table with a row for each time and a column for each channel."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file begins as text."""
        return _encoding(path) is not None

    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """Read the whole table, and return its columns."""
        with path.open(encoding=_encoding(path), errors="replace") as file:
            head = file.readlines(HEAD_CHARACTERS)[:HEAD_LINES]
            layout = find_layout([_plain(line).rstrip("\n") for line in head], settings.options)
            file.seek(0)
            spill = _Spill(resources.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
            for block in _blocks(file, layout):
                spill.append(block)
            if not spill.n_rows:
                raise InputError("it has a heading and no numbers: check that it has been written")
            if settings.axes == ["channel", "time"]:
                file.seek(0)
                return _as_rows(spill, layout, islice(file, layout.n_above, None))
        if settings.axes is None and spill.n_rows < (n_columns := len(spill.columns())):
            raise InputError(
                f"it has {spill.n_rows} rows of {n_columns} numbers: if each row is a channel, set "
                "source.axes to [channel, time], and if each is a time, to [time, channel]"
            )
        return _as_columns(spill, layout, settings)


def _encoding(path: Path) -> str | None:
    """Return the encoding of a text file, or None for any other file."""
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        probe = file.read(PROBE_BYTES)
    if len(probe) == PROBE_BYTES and b"\0" not in probe:  # Do not end within a character.
        probe = probe.rpartition(b"\n")[0] or probe
    match = from_bytes(probe, cp_isolation=ENCODINGS, threshold=1.0).best()
    if not probe or match is None or re.search(r"[\x00-\x08\x0e-\x19]", str(match)):
        return None
    return "utf_8_sig" if match.encoding in ("ascii", "utf_8") else match.encoding


def _plain(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


def _blocks(file: IO[str], layout: Layout) -> Iterator[NDArray[np.float64]]:
    """Yield the numeric columns, as (column, row), for one block of lines after another."""
    import pandas as pd

    style = layout.style
    width = len(layout.is_numeric)
    numeric = [column for column in range(width) if layout.is_numeric[column]]
    n_read = sum(1 for _ in islice(file, layout.n_above))
    while text := _plain(file.read(BLOCK_CHARACTERS) + file.readline(BLOCK_CHARACTERS)):
        rows = text
        if _MAY_BE_NO_ROW.search("\n" + text):
            rows = "".join(filter(is_row, io.StringIO(text)))
        # pandas drops what a first row has too many, so that row is given one that fits.
        filler = style.separator.join(["0"] * (width + 1))
        try:
            table = pd.read_csv(
                io.StringIO(f"{filler}\n{rows}"),
                sep=r"\s+" if style.separator == SPACE else style.separator,
                decimal=style.decimal,
                thousands=layout.thousands,
                header=None,
                dtype=dict.fromkeys([*numeric, width], float),
                na_values=MISSING,
                keep_default_na=False,
                skipinitialspace=style.separator != "\t",
                float_precision="round_trip" if layout.has_long_numbers else None,
                low_memory=False,
            )[1:]
        except ValueError as error:
            raise _faulty_line(text, n_read, layout) or error from None
        if table[width].notna().any():
            raise _faulty_line(text, n_read, layout) or ValueError("a row has too many cells")
        n_read += text.count("\n")
        yield table[numeric].to_numpy(float).T


def _faulty_line(text: str, n_before: int, layout: Layout) -> InputError | None:
    """Return the error for the first line that is no row of the table, if it can be found."""
    style = layout.style
    for number, line in enumerate(io.StringIO(text), n_before + 1):
        cells = style.split(line.rstrip("\n")) if is_row(line) else []
        if len(cells) > len(layout.is_numeric):
            return InputError(
                f"line {number} has {len(cells)} cells, and the table {len(layout.is_numeric)} "
                "columns: mend it, or check source.options.separator"
            )
        for cell, is_numeric in zip(cells, layout.is_numeric, strict=False):
            if is_numeric and (style.is_text(cell) or _has_other_mark(cell, layout)):
                return InputError(
                    f"line {number} has {cell[:40]!r}, which is not a number: mend or remove that "
                    "line, or check source.options.decimal"
                )
    return None


def _has_other_mark(cell: str, layout: Layout) -> bool:
    return not layout.thousands and ("," if layout.style.decimal == "." else ".") in cell


class _Spill:
    """A table's numbers in a temporary file, as blocks in which each column lies in one piece."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.blocks: list[FileArray] = []
        self.starts = [0]
        self._largest: NDArray[np.float64] | None = None

    @property
    def n_rows(self) -> int:
        return self.starts[-1]

    def append(self, block: NDArray[np.float64]) -> None:
        if not block.size:
            return
        self.blocks.append(
            FileArray(lambda: self._file, self._file.tell(), block.shape, block.dtype)
        )
        self.starts.append(self.n_rows + block.shape[1])
        self._file.write(np.ascontiguousarray(block).data)
        self._file.flush()
        # Each column's largest size if all its numbers are whole, and infinity if not.
        is_whole = (block == np.rint(block)).all(axis=1)
        largest = np.where(is_whole, np.maximum(block.max(axis=1), -1 - block.min(axis=1)), np.inf)
        self._largest = largest if self._largest is None else np.maximum(self._largest, largest)

    def columns(self) -> list["_Column"]:
        """Return each column. One of whole numbers has an integer type, as a digitiser's has."""
        assert self._largest is not None
        types = ("i2" if n < 2**15 else "i4" if n < 2**31 else "f8" for n in self._largest)
        return [_Column(self, number, np.dtype(each)) for number, each in enumerate(types)]


class _Column:
    """One column of a `_Spill` as a `Sliceable`."""

    def __init__(self, spill: _Spill, number: int, dtype: np.dtype[Any]) -> None:
        self._spill = spill
        self._number = number
        self.shape = (spill.n_rows,)
        self.dtype = dtype

    def __getitem__(self, key: Any) -> Any:
        (wanted,) = as_ranges(key, self.shape)
        starts = self._spill.starts
        values = np.empty(len(wanted), self.dtype)
        position = wanted.start
        while position < wanted.stop:
            index = bisect_right(starts, position) - 1
            rows = slice(position - starts[index], wanted.stop - starts[index])
            piece = self._spill.blocks[index][self._number : self._number + 1, rows][0]
            values[position - wanted.start :][: len(piece)] = piece
            position += len(piece)
        return values


def _as_columns(spill: _Spill, layout: Layout, settings: SourceSettings) -> Group:
    """Return a variable for each column that has numbers, and that does not merely count rows."""
    width = len(layout.is_numeric)
    names, units = ([*each, *[""] * width][:width] for each in (layout.names, layout.units))
    texts = [name for name, numeric in zip(names, layout.is_numeric, strict=True) if not numeric]
    described = [
        (n, u) for n, u, numeric in zip(names, units, layout.is_numeric, strict=True) if numeric
    ]
    columns = [
        Variable(name, values, attrs={"units": unit} if unit else {})
        for (name, unit), values in zip(described, spill.columns(), strict=True)
    ]
    first = columns[0]
    counts_rows = (np.diff(first.values[0:4096]) == 1).all() and first.values.dtype.kind == "i"
    if len(columns) > 1 and counts_rows and layout.names and squash(first.name) in INDEX_NAMES:
        columns.pop(0)
    has_time = any(mentions_time(column.name) for column in columns) or settings.time
    if not has_time and len(columns) > 1 and _rises_evenly(columns[0]):
        if settings.time is None or not layout.names:
            columns[0].name = columns[0].name or "time"
            columns[0].attrs = {**columns[0].attrs, "axis": "T"}
    elif not has_time and settings.time is None and (dates := [*filter(mentions_time, texts)]):
        raise InputError(
            f"its column {dates[0]!r} is not numbers: write the times as numbers, or set "
            "source.time to false and give source.fs"
        )
    listing = [name for name in names if role_of(name) == "names"]
    if listing and settings.dataset is None:
        raise InputError(
            f"its column {listing[0]!r} suggests a row for each channel and time: give each "
            "channel a column of its own, or list the channels' columns in source.dataset"
        )
    n_before = int(columns[0].attrs.get("axis") == "T")
    for number, column in enumerate(columns):
        column.name = column.name or str(number - n_before)
    remarks = [
        f"the column {name or 'without a name'} is not numbers, and is left out" for name in texts
    ]
    return Group(_by_name(columns), layout.notes, is_ordered=True, remarks=remarks)


def _rises_evenly(column: Variable) -> bool:
    """Return whether a column rises as a clock does, and not as a signal with a trend may."""
    head = np.asarray(column.values[0:4096], float)
    line = np.linspace(head[0], head[-1], len(head))
    return TimeVector(column).rises and bool(np.abs(head - line).max() <= 0.25 * np.ptp(head))


def _as_rows(spill: _Spill, layout: Layout, lines: Iterable[str]) -> Group:
    """Return a table that has a row for each channel, perhaps with its name in the first column."""
    values = np.hstack([block[...] for block in spill.blocks]).T
    if len(values) > values.shape[1]:
        raise InputError(f"it has {len(values)} rows, which would be channels: remove source.axes")
    if layout.is_numeric[0]:
        return Group.of({"data": values}, layout.notes)
    names = [layout.style.split(line[:1000])[0] for line in lines if is_row(line)]
    rows = [Variable(name, row) for name, row in zip(names, values, strict=True)]
    return Group(_by_name(rows), layout.notes, is_ordered=True)


def _by_name(variables: list[Variable]) -> dict[str, Variable]:
    members: dict[str, Variable] = {}
    for variable in variables:
        if members.setdefault(variable.name, variable) is not variable:
            raise InputError(f"two channels are named {variable.name!r}: give each its own name")
    return members
