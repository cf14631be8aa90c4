"""What a benchmark reports, and how it times calls."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    rows: list[Row]

    def cells(self) -> list[list[str]]:
        columns = list(dict.fromkeys(column for row in self.rows for column in row))
        body = [[_text(row.get(column)) for column in columns] for row in self.rows]
        return [[column.replace("_", " ") for column in columns], *body]


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "-" if value is None else str(value)


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - start)


def in_turns(contenders: Mapping[Any, Callable[[], object]], repeats: int) -> dict[Any, float]:
    """Each one's median time in ms. Taking turns, they all meet the same noise."""
    rounds = [[milliseconds(work) for work in contenders.values()] for _ in range(repeats)]
    return dict(zip(contenders, map(median, zip(*rounds, strict=True)), strict=True))
