"""Which channels not to trust, why and when: in `status`, on the maps and in the pictures."""

import numpy as np
import pytest

from delta.bench.hard_runs import hard_run
from delta.results.bad_channels import find_faults, format_spans
from delta.results.listing import status_rows, summarise
from delta.results.run import snapshot_of
from delta.sources.kstar.hard_shots.truth import Fault, HardShot
from delta.view.catalogue import VIEWS
from delta.view.context import ViewContext, ViewOptions
from tests.support.records import FS, array_source, stored_run

pytestmark = pytest.mark.slow

# The chunks are 20 ms long, and the first ends at time 0.
DEATHS_S = {"1503": 0.0531, "0207": 0.06, "2201": 0.06 - 4e-6}
SHOT = HardShot(
    7,
    ramp_up_s=0.015,
    ramp_down_s=(0.085, 0.092),
    faults=(
        Fault("clipped", "1005"),
        Fault("polarity", "0806"),
        Fault("dead", "0305"),
        *(Fault("dies", name, time_s) for name, time_s in DEATHS_S.items()),
    ),
)
ALWAYS = {"1005": "clipped", "0806": "polarity", "0305": "low signal"}
IN_THE_END = ALWAYS | dict.fromkeys(DEATHS_S, "dies")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with hard_run(SHOT, tmp_path_factory.mktemp("faults")) as opened:
        yield opened


def marked(result):
    is_bad = result.bad.values
    return dict(zip(result.channel.values[is_bad], result.reason.values[is_bad], strict=True))


def test_each_planted_fault_is_found_with_its_time_and_nothing_else(run):
    faults = {name: each for each in find_faults(snapshot_of(run)) for name in each.channels}
    assert {name: fault.reason for name, fault in faults.items()} == IN_THE_END
    for name, time_s in DEATHS_S.items():
        assert faults[name].spans_s == [(pytest.approx(time_s, abs=1e-4), pytest.approx(0.1))]


def test_status_gives_seconds_and_does_not_list_the_channels_without_plasma(run):
    rows = dict(status_rows(run))
    assert rows["no plasma"].endswith("(-0.02 to 0, 0.1 to 0.12 s)")
    assert rows["polarity"] == "0806 in chunks 1-5 (0 to 0.1 s)"
    assert rows["low signal"] == "0305 in chunks 1-5 (0 to 0.1 s)"
    assert "1503 in chunks 3-5 (0.0531 to 0.1 s)" in rows["dies"]
    listed = summarise(run, with_ledger=True)["bad_channels"]
    assert {each["channel"]: each["reason"] for each in listed} == IN_THE_END


def test_a_death_at_a_chunks_edge_is_one_too(run):
    assert run.channels.reason.sel(channel="0207").values[3:6].tolist() == ["", "dies", "dies"]


def test_a_channel_is_masked_in_the_chunk_in_which_it_dies(run):
    assert run.signal((0.04, 0.06), "1503").isnull().all()
    assert run["auto_power"][3].sel(channel="1503").isnull().all()


@pytest.mark.parametrize(
    ("time_s", "expected"),
    [
        (None, IN_THE_END),
        ((0.02, 0.04), ALWAYS),
        ((0.02, 0.0401), ALWAYS | {"1503": "dies", "2201": "dies"}),
        ([(0.021, 0.025), (0.07, 0.075)], IN_THE_END),
    ],
)
def test_maps_mark_the_channels_that_are_bad_in_any_part_of_the_window(run, time_s, expected):
    band_hz = (30e3, 80e3)
    assert marked(run.power_map(time_s, band_hz)) == expected
    assert marked(run.images("1204", time_s, (50e3, 52e3))) == expected
    for pairs in (run.coherence_map(time_s, band_hz), run.velocity_map(time_s, band_hz)):
        has_bad_end = pairs.ref.isin(list(expected)) | pairs.cmp.isin(list(expected))
        np.testing.assert_array_equal(pairs.bad, has_bad_end)
        assert pairs.reason.values[8:10, 4].tolist() == ["1005: clipped"] * 2


def test_a_bad_reference_is_named_as_the_reason(run):
    why = "the reference 1005 is bad: clipped"
    image = run.images("1005", (0.02, 0.04))
    assert marked(image) == ALWAYS
    assert set(image.reason.values[~image.bad.values]) == {why}
    lengths = run.correlation_length("1005", (0.02, 0.04))
    assert (lengths.vertical_reason, lengths.horizontal_reason) == (why, why)


@pytest.mark.parametrize("death", [2500, 3000, 3010, 3990])
def test_the_faults_of_a_normalised_array_are_timed_and_marked(tmp_path, death):
    levels = np.full((12, 6000), 900.0)
    levels[2, death:] = 0
    levels[5] *= -1
    samples = np.rint(levels + np.random.default_rng(0).normal(0, 20, levels.shape)).astype("i4")
    source = array_source(tmp_path, samples, 1000) | {"normalise": "chunk"}
    run = stored_run(tmp_path, source, stft={"nfft": 64}, analysis=["kurtosis"])
    swapped, dead = find_faults(snapshot_of(run))
    assert (swapped.channels, swapped.reason) == (["5"], "polarity")
    assert (dead.channels, dead.reason) == (["2"], "dies")
    assert dead.spans_s == [(pytest.approx(death / FS, abs=1.5e-4), pytest.approx(0.06))]
    assert marked(run.power_map()) == {"2": "dies", "5": "polarity"}
    assert np.nanmax(run.power_map()) == pytest.approx((20 / 900) ** 2, rel=0.1)


def test_without_plasma_every_channel_is_marked(run):
    assert run.power_map((-0.02, 0)).bad.all()


@pytest.mark.parametrize("view", ["power_map", "coherence_map", "velocity_map", "phase_image"])
def test_a_drawn_map_marks_a_channel_that_has_values_from_before_its_death(run, view):
    panel = VIEWS[view](ViewContext(snapshot_of(run), ViewOptions(time_s=(0.02, 0.06))))
    (crosses,) = (layer for layer in panel.layers if getattr(layer, "label", "") == "bad")
    assert any("1503" in text and "dies" in text for text in crosses.tooltips)
    assert "0305 low signal; 0806 polarity; 1005 clipped; 1503, 2201 dies" in panel.subtitle


def test_many_times_are_counted():
    spans_s = [(t, t + 0.5) for t in range(10)]
    assert format_spans(spans_s) == "10 times between 0 and 9.5 s"
