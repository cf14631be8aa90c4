"""A table in text, as people save it, gives what the clean one gives or names what is unclear."""

import re

import numpy as np
import pytest

from delta.errors import InputError
from delta.sources.files.formats.text import table
from tests.support.records import read_array

SAMPLES = np.random.default_rng(0).integers(-9999, 9999, (2, 600)) / 16
HEADING = "time,a,b\n"
ROWS = [f"{2 + i / 1e5:.5f},{a:.4f},{b:.4f}\n" for i, (a, b) in enumerate(SAMPLES.T)]
BODY = "".join(ROWS)
CLEAN = HEADING + BODY
IN_MS = "".join(f"{2000 + i / 100:.2f},{a},{b}\n" for i, (a, b) in enumerate(SAMPLES.T))
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": HEADING
    + "".join(
        ",".join(f'"{cell.replace(".", ",")}"' for cell in row.strip().split(",")) + "\n"
        for row in ROWS
    ),
    "typographic minus signs": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "a row of dashes as units": HEADING + "-,-,-\n" + BODY,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "a title": "Mirnov coils, shot 35123\n\n" + CLEAN,
    "a title with its commas": "Shot 35123,,\n,,\n" + CLEAN,
    "a number as title": "35123\n" + CLEAN,
    "a comment as heading": "# written by savetxt\n# time a b\n" + BODY.replace(",", " "),
    "empty rows": HEADING
    + "\n"
    + "".join(ROWS[:300])
    + "\n,,\n# refill\n"
    + "".join(ROWS[300:])
    + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "no last newline": CLEAN.rstrip(),
    "capitals and quotes": '"TIME","a","b"\n' + BODY,
    "units in the heading": "Time (ms),a [V],b [V]\n" + IN_MS,
    "a row of units": HEADING + "ms,V,V\n" + IN_MS,
    "pandas' index": "," + HEADING + "".join(f"{i},{row}" for i, row in enumerate(ROWS)),
    "the time last": "a,b,t\n" + "".join(f"{r[8:-1]},{r[:7]}\n" for r in ROWS),
    "a rate in the title": "Sample rate: 100 kHz\nt0: 2 s\na,b\n" + "".join(r[8:] for r in ROWS),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_CHARACTERS", 3000)

    def write_and_read(text, encoding="utf-8", **source):
        (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return read_array(path, chunk_size=250, **source)

    return write_and_read


def check(header, samples):
    np.testing.assert_array_equal(samples, SAMPLES)
    assert header.channels.names == ["a", "b"]
    assert (header.timebase.fs, header.timebase.spans[0].start_s) == (1e5, 2)


@pytest.mark.parametrize("name", SAVED)
def test_each_way_to_save_it(read, name):
    check(*read(SAVED[name]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_each_encoding(read, encoding):
    rows = "".join(f"{2_000_000 + 10 * i},{a},{b}\n" for i, (a, b) in enumerate(SAMPLES.T))
    check(*read("t (\u00b5s),a,b\n" + rows, encoding))


def test_without_a_heading_a_column_that_rises_evenly_is_the_time(read):
    header, samples = read(BODY)
    np.testing.assert_array_equal(samples, SAMPLES)
    assert (header.channels.names, header.timebase.fs) == (["0", "1"], 1e5)


@pytest.mark.parametrize("form", ["%.9g", "%.15g", "%.18e"])
@pytest.mark.parametrize("scale", [1e-3, 1e19])
def test_numbers_are_read_to_the_last_bit(read, form, scale):
    cells = np.char.mod(form, scale * np.random.default_rng(0).normal(size=(600, 2)))
    _, samples = read("a,b\n" + "".join(f"{a},{b}\n" for a, b in cells), fs=1e5)
    np.testing.assert_array_equal(samples.T, cells.astype(float))


def test_channels_may_be_named_by_their_radii(read):
    assert read("Time,1.85,1.90\n" + BODY)[0].channels.names == ["1.85", "1.90"]


def test_an_empty_cell_is_a_missing_sample(read):
    _, samples = read(CLEAN.replace(ROWS[400], "2.00400,,NaN\n"))
    assert np.argwhere(np.isnan(samples)).tolist() == [[0, 400], [1, 400]]


def test_a_row_for_each_channel(read):
    text = "".join(
        f"{n}," + ",".join(map(str, row)) + "\n" for n, row in zip("ab", SAMPLES, strict=True)
    )
    with pytest.raises(InputError, match=r"source\.axes"):
        read(text, fs=1e5)
    header, samples = read(text, fs=1e5, axes=["channel", "time"])
    np.testing.assert_array_equal(samples, SAMPLES)
    assert header.channels.names == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(ROWS[500], "2.00500,1.5,overload\n"), "line 502 has 'overload'"),
        (CLEAN.replace(ROWS[500], "2.00500,1,5,2,5\n"), "line 502 has 5 cells"),
        (CLEAN.replace(ROWS[0], "2.00000,1.5,x\n"), "line 2 has 'x'"),
        (CLEAN.replace("2.00000", "#DIV/0!"), "line 2 has '#DIV/0!'"),
        (CLEAN.replace("2.00000", "about 2"), "line 2 has 'about 2'"),
        (CLEAN.replace("2.00000", ""), "time lacks its first or its last value"),
        (re.sub(r"-([\d.]+)", r"(\1)", CLEAN), r"line \d+ has '\([\d.]+\)'"),
        (HEADING, "no table of numbers"),
        (CLEAN.replace(ROWS[300], ""), "not evenly spaced"),
        (CLEAN + CLEAN, "line 602 has 'time'"),
        ("time,a,a\n" + BODY, "two channels are named 'a'"),
        (HEADING + IN_MS, r"source\.time_unit"),
        ("1,5\n2,25\n3,5\n" * 300, r"decimal comma: set source\.options\.decimal"),
        ("a;b\n" + "1.234;2.345\n" * 600, r"thousands separator: set source\.options\.decimal"),
        ("1,2,3\n" + "5,7,3\n" * 600, r"source\.options\.heading"),
        (
            "time,channel,value\n" + "".join(f"{i // 2},{i % 2},1.5\n" for i in range(600)),
            "a column of its own",
        ),
        ("time,a\n" + "12:00:01,1.5\n" * 600, "its column 'time' is not numbers"),
        ("Shot 35123 was good.\nSo was 35124.\n", "it has no samples"),
        ("", "it is empty"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_unclear_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
