"""`pairs: vertical` and `horizontal` by geometry, and the pairs of `skw`."""

import numpy as np
import pytest
import xarray as xr

import delta
from delta.model.channels import Channels

# An ECEI array, whose columns go inwards and whose rows fan out.
ROW, COLUMN = np.indices((24, 8)).reshape(2, -1)
NAMES = np.array([f"{r + 1:02d}{c + 1:02d}" for r, c in zip(ROW, COLUMN, strict=True)])
R = 2.2 * 82.1 / (82.1 + 0.9 * COLUMN)
Z = (ROW - 11.5) * (0.0174 + 1e-4 * COLUMN)
RNG = np.random.default_rng(0)
SUBSETS = {
    "all": np.arange(192),
    "shuffled": RNG.permutation(192),
    "by column": np.argsort(COLUMN, kind="stable"),
    "with holes": RNG.permutation(192)[:160],
    "two columns": np.flatnonzero(np.isin(COLUMN, [3, 4])),
    "a cross": np.flatnonzero((COLUMN == 3) | (ROW == 11) & (COLUMN == 4)),
    "a square": np.array([91, 100, 92, 99]),
}
FS = 5e5
NOISE = RNG.standard_normal((192, 1024))
# Column 4 has a wave with 75 rad/m, and the others one with -30 rad/m.
WAVES = np.cos(
    2 * np.pi * 62.5e3 * np.arange(1024) / FS - (np.where(COLUMN == 3, 75, -30) * Z)[:, None]
)


def true_pairs(rows, rule):
    step = 8 if rule == "vertical" else 1
    return {
        (i, i + step) for i in rows if i + step in rows and (step == 8 or COLUMN[i] < COLUMN.max())
    }


def skw_peak(**choice):
    skw = delta.analyze(WAVES, FS, 64, analyses="skw", names=NAMES, R=R, z=Z, **choice).skw
    return skw.sel(frequency=62.5e3).idxmax("wavenumber").item()


@pytest.mark.parametrize("subset", SUBSETS)
@pytest.mark.parametrize("known", ["names", "long names", "positions", "both"])
@pytest.mark.parametrize("rule", ["vertical", "horizontal"])
def test_neighbours_do_not_depend_on_the_order_or_the_choice_of_channels(subset, known, rule):
    rows = SUBSETS[subset]
    names = {"positions": rows.astype(str), "long names": np.char.add("ECEI_GT", NAMES[rows])}
    positions = (R[rows].tolist(), Z[rows].tolist()) if known in ("positions", "both") else ()
    channels = Channels.in_a_line(names.get(known, NAMES[rows]).tolist(), *positions)
    ref, cmp = channels.neighbours(rule, "pairs")
    assert set(zip(rows[ref], rows[cmp], strict=True)) == true_pairs(rows, rule)
    if (subset, known) != ("a cross", "positions"):  # Without names, that is no camera.
        np.testing.assert_array_equal(channels.adjacent(rule), [ref, cmp])


def test_channels_that_are_not_streamed_leave_a_gap():
    column = Channels.in_a_line(list("abcd"), None, [0.3, 0.0, 0.2, 0.1])
    ref, cmp = column.subset(np.array([0, 1, 2])).neighbours("vertical", "pairs")
    assert (ref.tolist(), cmp.tolist()) == ([2], [0])


def test_the_maps_of_a_ring_of_coils_follow_the_ring():
    angle = np.linspace(0, 6, 16)
    ring = Channels.in_a_line(
        list("abcdefghijklmnop"), list(2 + np.cos(angle)), list(np.sin(angle))
    )
    np.testing.assert_array_equal(ring.adjacent("vertical"), [range(15), range(1, 16)])


def test_two_radiometers_that_overlap_make_one_radial_line():
    radii = np.r_[1.7 + 0.01 * np.arange(25), 1.9395 + 0.01 * np.arange(25)]
    line = Channels.in_a_line(list(map(str, range(50))), list(radii), [0.08] * 25 + [0.04] * 25)
    np.testing.assert_array_equal(line.neighbours("horizontal", ""), [range(49), range(1, 50)])


def test_names_that_only_look_like_eceis_yield_to_the_positions():
    coils = Channels.in_a_line(["1001", "1002", "1003"], [2.0] * 3, [0.0, 0.1, 0.2])
    assert np.transpose(coils.neighbours("vertical", "pairs")).tolist() == [[0, 1], [1, 2]]


def test_analyze_pairs_each_channel_with_the_one_above():
    result = delta.analyze(NOISE, FS, 64, analyses="coherence", names=NAMES, pairs="vertical")
    assert result.ref.values.tolist() == NAMES[:-8].tolist()
    assert result.cmp.values.tolist() == NAMES[8:].tolist()


def test_one_row_of_ecei_has_no_vertical_neighbours():
    with pytest.raises(delta.InputError, match="vertical neighbours"):
        delta.analyze(NOISE[:8], FS, 64, names=NAMES[:8], pairs="vertical")


def test_a_radial_line_keeps_its_pairs_with_a_warning_at_every_call():
    for _ in range(2):
        with pytest.warns(UserWarning, match="no vertical neighbours"):
            result = delta.analyze(NOISE[:3], FS, 64, R=R[:3], z=Z[:3], pairs="vertical")
    assert result.cmp.values.tolist() == ["1", "2"]


@pytest.mark.parametrize(
    "choice",
    [
        {"channels": NAMES[3::8].tolist()},
        {"channels": "0104-2404"},
        {"channels": ["1204", "1304", "0101"], "pairs": "vertical"},
        {"ref": "0104-2404", "pairs": "vertical"},
        {"ref": "1204", "pairs": "vertical"},
        {"ref": "1304", "cmp": "1204"},
    ],
)
def test_skw_of_one_column(choice):
    assert skw_peak(**choice) == pytest.approx(75, abs=3)


def test_skw_of_one_row_takes_its_horizontal_neighbours():
    assert skw_peak(channels="1205-1208") == pytest.approx(0, abs=3)


@pytest.mark.parametrize(
    ("choice", "phrase"),
    [
        ({"ref": "1204", "cmp": "1804"}, "not neighbours"),
        ({"ref": ["1204", "1304"], "cmp": ["1404", "1504"]}, "3 of 4 pairs are not neighbours"),
        ({"ref": "1204", "cmp": ["1304", "1205"]}, "vertical and horizontal"),
        ({"ref": "1204", "cmp": ["1204", "1304"]}, "with itself"),
    ],
)
def test_skw_warns_of_pairs_that_do_not_suit_it(choice, phrase):
    with pytest.warns(UserWarning, match=phrase):
        skw_peak(**choice)


@pytest.mark.parametrize(
    ("choice", "phrase"),
    [
        ({"pairs": "self"}, "with itself"),
        ({"ref": "1204", "cmp": "1204"}, "with itself"),
        ({"channels": "1204"}, "neighbours"),
        ({"ref": "2404", "pairs": "vertical"}, "neighbour"),
        ({"channels": "0104-2404", "cmp": "1204"}, "conflicts"),
    ],
)
def test_skw_refuses_a_choice_without_a_usable_pair(choice, phrase):
    with pytest.raises(delta.InputError, match=phrase):
        skw_peak(**choice)


def test_the_positions_of_a_data_array_give_the_neighbours():
    R, z = (each.ravel() for each in np.meshgrid([2.2, 2.18], [0.0, 0.02, 0.04]))
    samples = np.random.default_rng(0).normal(size=(6, 256))
    placed = xr.DataArray(samples, {"R": ("channel", R), "z": ("channel", z)}, ("channel", "time"))
    result = delta.analyze(placed, 1e3, 32, analyses="coherence", pairs="vertical")
    assert list(zip(result.ref.values, result.cmp.values, strict=True)) == [
        (str(i), str(i + 2)) for i in range(4)
    ]
