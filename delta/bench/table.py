"""The tables that benchmarks report, and the functions that time calls."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    """The result of a benchmark.

    Attributes
    ----------
    key
        The table's key in the JSON output.
    title
        The line that is printed above the table.
    rows
        Each row's values by column name. A row may lack some columns.
    """

    key: str
    title: str
    rows: list[Row]

    def cells(self) -> list[list[str]]:
        """Return the headings and then the rows as text, with "-" for a missing value."""
        columns = list(dict.fromkeys(column for row in self.rows for column in row))
        body = [[_format_cell(row.get(column)) for column in columns] for row in self.rows]
        return [[column.replace("_", " ") for column in columns], *body]


def _format_cell(value: object) -> str:
    """Return a value as text. A float keeps three digits, or all its digits before the point."""
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "-" if value is None else str(value)


def time_ms(work: Callable[[], object]) -> float:
    """Call `work` once, and return the time that it took in ms."""
    start = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - start)


def time_interleaved(
    contenders: Mapping[Any, Callable[[], object]], repeats: int
) -> dict[Any, float]:
    """Call each contender `repeats` times, and return the median time of each in ms.

    The calls are interleaved, so that all contenders meet the same noise on the machine.
    """
    rounds = [[time_ms(work) for work in contenders.values()] for _ in range(repeats)]
    return dict(zip(contenders, map(median, zip(*rounds, strict=True)), strict=True))
