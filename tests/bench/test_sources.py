"""The benchmark of the sources runs every contender."""

import pytest

from delta.bench import sources
from delta.bench.file_formats import EXAMPLES


@pytest.mark.slow
def test_each_format_and_each_link_has_a_row(tmp_path, stop, monkeypatch):
    monkeypatch.setattr(sources, "REPEATS", 1)
    monkeypatch.setattr(sources, "ROUND_TRIPS_S", (0.0,))
    formats, servers = sources.time_sources(tmp_path, 1, stop)
    assert [row["format"] for row in formats.rows] == list(EXAMPLES)
    assert all(row["ratio"] > 0 and row["MB"] > 0 for row in formats.rows)
    assert [row["share"] > 0 for row in servers.rows] == [True]
    assert not list(tmp_path.iterdir())
