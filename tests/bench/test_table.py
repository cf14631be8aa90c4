from types import SimpleNamespace

import pytest

from delta.bench import table
from delta.bench.kernels import powers_of_two_to
from delta.bench.table import Table, time_interleaved


def test_columns_come_in_the_order_first_met_and_a_missing_value_is_a_dash():
    rows = [{"case": "a", "wall_s": 1.23456}, {"stored": 1234, "case": "b", "wall_s": None}]
    assert Table("key", "Title", rows).cells() == [
        ["case", "wall s", "stored"],
        ["a", "1.23", "-"],
        ["b", "-", "1234"],
    ]


@pytest.mark.parametrize(
    ("value", "text"), [(12345.6, "12346"), (-1500.2, "-1500"), (99.94, "99.9"), (3e-7, "3e-07")]
)
def test_a_float_keeps_three_digits_or_its_whole_part(value, text):
    assert Table("key", "Title", [{"ms": value}]).cells()[1] == [text]


def test_contenders_alternate_and_each_gets_its_median(monkeypatch):
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(table, "time", SimpleNamespace(perf_counter=lambda: clock.now_s))
    calls = []

    def contender(name, durations_s):
        def work():
            calls.append(name)
            clock.now_s += durations_s.pop()

        return work

    contenders = {"a": contender("a", [1, 9, 2]), "b": contender("b", [5, 4, 60])}
    assert time_interleaved(contenders, 3) == {"a": 2000, "b": 5000}
    assert calls == ["a", "b"] * 3


@pytest.mark.parametrize(("limit", "expected"), [(1, [1]), (4, [1, 2, 4]), (6, [1, 2, 4, 6])])
def test_thread_counts_double_and_end_at_the_limit(limit, expected):
    assert powers_of_two_to(limit) == expected
