import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from delta.errors import InputError
from delta.model.channels import Channel, Channels, cross_pairs

GRID = Channels(
    [Channel(f"{v + 1:02d}{h + 1:02d}", v, h) for v in range(24) for h in range(8)],
    prefixes=["GT", "ECEI_GT"],
)


def names(selection, channels=GRID):
    return [channels.names[row] for row in channels.select(selection, "ref")]


@pytest.mark.parametrize("spelling", ["0103", "GT0103", "ecei_gt0103", " 0103 ", 103])
def test_spellings_of_a_channel(spelling):
    assert names(spelling) == ["0103"]


def test_a_range_is_the_rectangle_between_its_corners():
    expected = ["1203", "1204", "1303", "1304"]
    assert names("1203-1304") == names("GT1303-GT1204") == expected
    assert names(["2408", "1203-1304", "1204"]) == ["2408", *expected]


def test_a_corner_need_not_be_streamed():
    assert names("0101-2408", GRID.subset(GRID.select("1204-1304", ""))) == ["1204", "1304"]


def test_names_may_hold_hyphens():
    coils = Channels.in_a_line(["B31-01", "B31-02", "B31-03"])
    assert names("B31-02", coils) == ["B31-02"]
    assert names("B31-02-B31-03", coils) == ["B31-02", "B31-03"]


@pytest.mark.parametrize(
    ("selection", "message"),
    [("2501", "ref: '2501' is neither.*0101 to 2408"), ("HT0101", "neither"), ([], "ref is empty")],
)
def test_bad_selections(selection, message):
    with pytest.raises(InputError, match=message):
        names(selection)


def test_neighbours():
    for rule, count, first in (("vertical", 184, "0201"), ("horizontal", 168, "0102")):
        ref, cmp = GRID.neighbours(rule, "pairs")
        assert (len(ref), GRID.names[ref[0]], GRID.names[cmp[0]]) == (count, "0101", first)


def test_all_pairs_of_the_camera():
    everything = GRID.select(None, "")
    assert len(cross_pairs(everything, everything)[0]) == 18_528


SOME = st.lists(st.integers(0, 9), min_size=1, unique=True)


@given(SOME, SOME)
def test_a_pair_is_kept_once_as_first_met(ref, cmp):
    expected = []
    for x in ref:
        expected += [(x, y) for y in cmp if (y, x) not in expected]
    found = cross_pairs(np.array(ref, np.int32), np.array(cmp, np.int32))
    assert list(zip(*found, strict=True)) == expected


PIECES = ["0101", "1204", "2408", "2409", "101", "GT", "gt", "ECEI_", "-", "--", " ", ",", "\u0663"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=6).map("".join))
def test_any_text_gives_channels_that_it_names_or_a_refusal(text):
    try:
        found = names(text)
    except InputError:
        return
    assert len(set(found)) == len(found) > 0
    assert any(name.lstrip("0") in text for name in found)
