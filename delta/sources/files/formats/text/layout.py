"""Finds how a table of numbers is written, from its first lines.

`csv.Sniffer` is misled by titles and by decimal commas, so each usual way is tried instead, and the
one that leaves the least text among the numbers is taken.
"""

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from delta.errors import InputError
from delta.sources.conventions.roles import mentions_time
from delta.sources.conventions.units import TIME_UNITS, find_unit

SPACE = " "
SEPARATORS = (",", ";", "\t", "|", SPACE)
SEPARATOR_NAMES = {"tab": "\t", "space": SPACE, "comma": ",", "semicolon": ";"}
COMMENT_MARKS = ("#", "%", "//", "!")
MISSING = ("", "nan", "NaN", "NAN", "-nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-")
BLANKS = ' \t,;|"\n\x1a'
N_JUDGED_LINES = 20
MAX_JUDGED_CHARACTERS = 10_000

_NUMBER = (
    r"[-+]?(?:(?:{whole})(?:{point}\d{least})?|{point}\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:inf(?:inity)?)"
)
NUMBERS = {
    ".": re.compile(_NUMBER.format(whole=r"\d+|[1-9]\d{0,2}(?:,\d{3})+", point=r"\.", least="*")),
    ",": re.compile(_NUMBER.format(whole=r"\d+|[1-9]\d{0,2}(?:\.\d{3})+", point=",", least="+")),
}
SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?)")
_INTEGER = re.compile(r"\d{1,18}")
_LONG_NUMBER = re.compile(r"[\d.,]{17}|[eE][-+]?0*[1-9]\d")
_SIGNAL_UNIT = re.compile(r"[munkµ]?(V|A|T|W)|(?i:volts?|counts?|a\.?u\.?|k?eV)|[(\[].*[)\]]|-")


class Style(NamedTuple):
    """What separates the cells, and what is the decimal mark."""

    separator: str
    decimal: str

    def split(self, line: str) -> list[str]:
        """Return a line's cells, without the empty ones at its end."""
        line = line.replace("\t", SPACE).strip() if self.separator == SPACE else line
        cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def is_number(self, cell: str) -> bool:
        """Return whether a cell is a number."""
        return bool(NUMBERS[self.decimal].fullmatch(cell))

    def is_text(self, cell: str) -> bool:
        """Return whether a cell is neither a number nor a missing one."""
        return not (cell in MISSING or self.is_number(cell))


@dataclass(frozen=True)
class Layout:
    """How a table is written.

    Attributes
    ----------
    style
        Its separator and its decimal mark.
    thousands
        The mark between groups of digits, if it has one.
    n_above
        The number of lines above the first row of numbers.
    names, units
        Each column's heading and unit. They are empty if the table has none.
    is_numeric
        For each column, whether it holds numbers.
    notes
        What the lines above the heading state as "name: value".
    has_long_numbers
        Whether it has more digits, or larger exponents, than pandas' quick parser reads exactly.
    """

    style: Style
    thousands: str | None
    n_above: int
    names: list[str]
    units: list[str]
    is_numeric: list[bool]
    notes: dict[str, str]
    has_long_numbers: bool


def is_row(line: str) -> bool:
    """Return whether a line is neither empty, nor a row of empty cells, nor a comment."""
    is_comment = line.lstrip(" ").startswith(COMMENT_MARKS) and not SPREADSHEET_ERROR.match(line)
    return bool(line.lstrip(BLANKS)) and not is_comment


def find_layout(lines: list[str], options: Mapping[str, Any]) -> Layout:
    """Return the layout of a table that begins with these lines. `options` are `source.options`."""
    filled = [i for i, line in enumerate(lines) if line.strip(BLANKS)]
    plain = [i for i in filled if is_row(lines[i])]
    judged = [lines[i] for i in plain[len(plain) // 2 :][-N_JUDGED_LINES:]]
    style, is_ambiguous = _find_style(judged, options)
    rows = {i: style.split(lines[i]) for i in plain}
    body = [row for row in map(style.split, judged) if any(map(style.is_number, row))]
    if not body:
        raise InputError(
            "it has no table of numbers: check source.path, or give the separator and the decimal "
            "mark in source.options"
        )
    width = max(map(len, body))
    columns = [[row[column] for row in body if column < len(row)] for column in range(width)]
    is_numeric = [any(map(style.is_number, c)) or not any(map(style.is_text, c)) for c in columns]

    def is_data(row: list[str]) -> bool:
        cells = [cell for cell, numeric in zip(row, is_numeric, strict=False) if numeric]
        # A title may be a number alone, such as the shot's.
        is_title = len(row) == 1 and min(map(len, body)) > 1
        return any(map(style.is_number, cells)) and not (is_title or any(map(style.is_text, cells)))

    first = next((i for i in plain if is_data(rows[i])), plain[-1])
    data = [rows[i] for i in plain if i >= first]
    above = [i for i in filled if i < first]
    names, units, n_heading = _heading([lines[i] for i in above[-2:]], style, width)
    if above and (line := _broken_row(rows.get(above[-1]), style, width, n_heading)):
        raise InputError(f"line {above[-1] + 1} has {line!r} among its numbers: mend that row")
    if not names and len(data) > 1 and _is_numbered_heading(data, options):
        names, first = data.pop(0), first + 1
    if options.get("heading") is False:
        names = units = []
    if is_ambiguous and not names:
        if above and len(style.split(lines[above[-1]])) == 1 and len(lines[above[-1]].split()) == 1:
            return find_layout(lines, {**options, "decimal": ","})  # The heading has one name.
        raise InputError(
            f"{judged[-1].strip()!r} may be two numbers, or one with a decimal comma: set "
            'source.options.decimal to "." or ","'
        )
    is_numeric += [True] * (max(len(names), *map(len, data)) - width)
    titles = [lines[i] for i in above[: len(above) - n_heading]]
    thousands = _thousands(data, style, "decimal" in options)
    is_long = any(_LONG_NUMBER.search(cell) for row in data for cell in row)
    return Layout(style, thousands, first, names, units, is_numeric, _notes(titles, style), is_long)


def _find_style(lines: list[str], options: Mapping[str, Any]) -> tuple[Style, bool]:
    """Return the style that fits best, and whether the commas in it could be decimal marks."""
    separator = options.get("separator")
    separator = SEPARATOR_NAMES.get(str(separator).lower(), separator)
    if separator is not None and not (isinstance(separator, str) and len(separator) == 1):
        raise InputError("source.options.separator cannot be that: give one character, or tab")
    if options.get("decimal", ".") not in (".", ","):
        raise InputError('source.options.decimal cannot be that: write "." or ","')
    if not isinstance(options.get("heading", True), bool):
        raise InputError("source.options.heading cannot be that: write true or false")
    styles = [
        Style(each, decimal)
        for each in ([separator] if separator else SEPARATORS)
        for decimal in ([options["decimal"]] if "decimal" in options else ".,")
    ]

    def misfit(style: Style) -> int:
        cells = (cell for line in lines for cell in style.split(line[:MAX_JUDGED_CHARACTERS]))
        return sum(len(cell) for cell in cells if style.is_text(cell))

    misfits = {style: misfit(style) for style in styles}
    if options.get("decimal") == "," and not separator:  # A comma then separates only if it must.
        styles.sort(key=lambda style: style.separator == ",")
    best = min(styles, key=misfits.__getitem__)
    is_open = not separator and "decimal" not in options and best == (",", ".")
    is_tie = is_open and misfits[Style(";", ",")] == 0 and any("," in line for line in lines)
    return best, is_tie


def _heading(lines: list[str], style: Style, width: int) -> tuple[list[str], list[str], int]:
    """Return the names and the units in the last two lines above the numbers, and their count."""
    rows = [_split_heading(line, style, width) for line in lines]
    if not rows or not rows[-1]:
        return [], [], 0
    last = rows[-1]
    n_units = sum(bool(find_unit(c, TIME_UNITS) or _SIGNAL_UNIT.fullmatch(c)) for c in last)
    has_time_unit = any(find_unit(cell, TIME_UNITS) for cell in last[:2])
    if len(rows) == 2 and rows[0] and (has_time_unit or n_units == sum(map(bool, last))):
        return rows[0], [cell.strip("()[] -") for cell in last], 2
    return last, [], 1


def _split_heading(line: str, style: Style, width: int) -> list[str]:
    """Return a line's cells if it can be the heading of `width` columns, or else none."""
    text = line.lstrip(" " + "".join(COMMENT_MARKS))
    if style.separator == SPACE:  # A unit stays with its name.
        text = re.sub(r"(?<=\S)\s+(?=[(\[])", "", text) if text[:1] not in "([" else text
    for separator in dict.fromkeys([style.separator, *SEPARATORS[:-1]]):
        cells = Style(separator, style.decimal).split(text)
        is_own = separator == style.separator != SPACE and width > 1
        # A column may be empty in all the lines that were judged, and a unit may be left out.
        if len(cells) == width or (
            is_own and (len(cells) > width or text.count(separator) >= width - 1)
        ):
            return cells + [""] * (width - len(cells))
    return []


def _broken_row(row: list[str] | None, style: Style, width: int, n_heading: int) -> str | None:
    """Return the faulty cell if the line above the first good row is a row of numbers too."""
    if not row or len(row) != width or width < 2:
        return None
    has_fraction = any(style.is_number(cell) and not _INTEGER.fullmatch(cell) for cell in row)
    faulty = next(filter(style.is_text, row), None)
    is_named = n_heading and mentions_time(row[0])  # Channels may be named by their radii.
    return faulty if style.is_number(row[0]) or (has_fraction and not is_named) else None


def _is_numbered_heading(rows: list[list[str]], options: Mapping[str, Any]) -> bool:
    """Return whether the first row of numbers is a heading, as "1201, 1202, 1203" would be."""
    if "heading" in options:
        return bool(options["heading"])

    def rises(row: list[str]) -> bool:
        cells = row[1:] if row and not row[0] else row
        is_whole = len(cells) > 1 and all(map(_INTEGER.fullmatch, cells))
        return is_whole and all(int(a) < int(b) for a, b in pairwise(cells))

    first, *others = rows
    if not rises(first) or any(map(rises, others)):
        return False
    is_consecutive = all(int(b) == int(a) + 1 for a, b in pairwise(filter(None, first)))
    has_fractions = not any(all(re.fullmatch(r"[-+]?\d*", cell) for cell in row) for row in others)
    if has_fractions and len(first) > 2 and (is_consecutive or not first[0]):
        return True
    if has_fractions or (is_consecutive and len(first) > 2):
        raise InputError(
            f"its first row, {', '.join(first[:4])}, may be names or samples: set "
            "source.options.heading to true or false"
        )
    return False


def _thousands(rows: list[list[str]], style: Style, is_decimal_given: bool) -> str | None:
    """Return the mark between groups of digits, and refuse numbers that have two readings."""
    numbers = [cell for row in rows for cell in row if style.is_number(cell)]
    marked = [cell for cell in numbers if "," in cell or "." in cell]
    could_be_grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in marked)
    has_comma = any("," in cell for cell in marked)
    if (
        marked
        and could_be_grouped
        and not is_decimal_given
        and (has_comma or style.separator == ";")
    ):
        raise InputError(
            f"{marked[0]} may have a decimal mark or a thousands separator: set "
            'source.options.decimal to "." or ","'
        )
    other = "," if style.decimal == "." else "."
    return other if any(other in cell for cell in marked) else None


def _notes(lines: list[str], style: Style) -> dict[str, str]:
    """Return what lines such as "Sample rate: 2 MHz" or "Sample Interval,4e-07" state."""
    notes = {}
    for line in lines:
        text = line.lstrip(" \t" + "".join(COMMENT_MARKS)).replace('"', "").rstrip(" \t,;|")
        if match := re.fullmatch(r"([^:=,;|\t]+?)\s*[:=,;|\t][\s:=,;|]*(.+)", text):
            number, *rest = re.split(r"[\s;|]+|,(?!\d)", match[2], maxsplit=1)
            if Style(";", style.decimal).is_number(number):
                other = "," if style.decimal == "." else "."
                number = number.replace(other, "").replace(",", ".")
            notes[match[1]] = " ".join([number, *rest]).strip()
    return notes
