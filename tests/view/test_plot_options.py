"""How `delta.plot` and the command `plot` zoom, filter and colour, on a shot with a chirp."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import delta
from tests.support.plots import colours, drawn, store_folder
from tests.support.records import FS, array_source, stored_run

CHIRP_S = 0.043, 0.057
ZOOM = {"time_s": (0.04, 0.06), "band_hz": (15e3, 45e3)}
ZOOM_KHZ = 15, 45


def chirp_hz(time_s):
    return np.interp(time_s, CHIRP_S, [40e3, 20e3])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Return a run whose chirp lies across a chunk's edge, beside a far stronger line at 5 kHz."""
    t = np.arange(10_000) / FS
    chirp = np.sin(2 * np.pi * np.cumsum(chirp_hz(t)) / FS) * (t > CHIRP_S[0]) * (t < CHIRP_S[1])
    noise = np.random.default_rng(0).normal(0, 0.05, (3, len(t)))
    folder = tmp_path_factory.mktemp("chirp")
    source = array_source(folder, noise + chirp + 30 * np.sin(2 * np.pi * 5e3 * t), 1000)
    analysis = [
        "auto_power",
        "signal",
        "bicoherence",
        {"kind": "coherence", "band_hz": [0, 10e3], "when": {"time_s": [0, 0.03]}},
    ]
    with stored_run(folder, source, stft={"nfft": 128}, analysis=analysis) as run:
        yield run


def cell_centres(ax):
    corners = ax.collections[0].get_coordinates().data
    return (corners[0, 1:, 0] + corners[0, :-1, 0]) / 2, (
        corners[1:, 0, 1] + corners[:-1, 0, 1]
    ) / 2


@pytest.mark.parametrize(
    ("view", "x_limits", "y_limits"),
    [
        *((view, ZOOM["time_s"], ZOOM_KHZ) for view in ("spectrogram", "modes", "auto_power")),
        *((view, ZOOM["time_s"], None) for view in ("traces", "window_traces", "fates", "signal")),
        *((view, ZOOM_KHZ, None) for view in ("pair_power", "pair_coherence", "pair_phase")),
        ("bicoherence", ZOOM_KHZ, ZOOM_KHZ),
    ],
)
def test_each_axis_of_time_or_frequency_zooms(run, view, x_limits, y_limits):
    ax = drawn(run, view, **ZOOM)
    assert_allclose(ax.get_xlim(), x_limits)
    if y_limits:
        assert_allclose(ax.get_ylim(), y_limits)


def test_a_zoom_is_scaled_to_what_it_shows_and_not_to_a_stronger_line_outside(run):
    line = 30**2 / 2 / (1.5 * FS / 128)  # The density of the line at 5 kHz.
    assert drawn(run, "pair_power", **ZOOM).get_ylim()[1] < line / 100
    assert drawn(run, "auto_power", **ZOOM).collections[0].get_clim()[1] < 10 * np.log10(line / 100)


@pytest.mark.parametrize("nfft", [64, 128])
def test_the_spectrogram_follows_the_chirp_with_the_nfft_that_is_given(run, nfft):
    ax = drawn(run, "spectrogram", channel=1, nfft=nfft, **ZOOM)
    times, khz = cell_centres(ax)
    assert_allclose(np.diff(khz), FS / nfft / 1e3)
    during = (times > CHIRP_S[0] + 1e-3) & (times < CHIRP_S[1] - 1e-3)
    assert during.sum() > 20
    ridge_hz = 1e3 * khz[colours(ax).argmax(axis=0)]
    assert_allclose(ridge_hz[during], chirp_hz(times[during]), atol=FS / nfft)


def test_a_filter_leaves_the_chirp_alone_in_the_traces(run):
    highpass = [{"kind": "highpass", "cutoff_hz": 15e3}]
    t, y = drawn(run, "traces", time_s=ZOOM["time_s"], preprocess=highpass).lines[-1].get_data()
    assert np.std(y[(t > 0.044) & (t < 0.055)]) == pytest.approx(np.sqrt(0.5), rel=0.03)
    assert np.std(y[t < 0.042]) < 0.06


def test_colour_limits_are_in_the_unit_of_the_colour_bar(run):
    ax = drawn(run, "spectrogram", colour_limits=np.array([-70, -30]), **ZOOM)
    assert ax.collections[0].get_clim() == (-70, -30)
    assert_allclose(colours(ax), colours(drawn(run, "spectrogram", **ZOOM)))
    with pytest.warns(UserWarning, match=r"hold no value: power \[dB"):
        drawn(run, "spectrogram", colour_limits=(1e-9, 1e-3), **ZOOM)


def test_colour_limits_set_the_y_axis_of_a_profile(run):
    for view in ("power_map", "movie"):
        assert_allclose(drawn(run, view, colour_limits=(-500, 500)).get_ylim(), (-620, 560))


@pytest.mark.parametrize(
    ("view", "choice", "phrase"),
    [
        ("spectrogram", {"colour_limits": (1, 0)}, "the lower first"),
        ("spectrogram", {"colour_limits": (0, np.nan)}, "two finite numbers"),
        ("spectrogram", {"colour_limits": (0, np.inf)}, "two finite numbers"),
        ("spectrogram", {"colour_limits": 3}, "colour_limits"),
        ("traces", {"colour_limits": (0, 1)}, "has no colour scale"),
        ("maps", {"colour_limits": (0, 1)}, "choose one of power_map"),
        ("spectrogram", {"nfft": 2048, **ZOOM}, "too short"),
        ("spectrogram", {"preprocess": [{"kind": "lowpass"}]}, "cutoff_hz is missing"),
        ("coherence", {"band_hz": (2e4, 3e4)}, "holds no stored frequency"),
        ("coherence", {"time_s": (0.06, 0.08)}, "did not run"),
    ],
)
def test_an_option_that_does_not_fit_says_why(run, view, choice, phrase):
    with pytest.raises(delta.InputError, match=phrase):
        drawn(run, view, **choice)


@pytest.mark.parametrize(
    ("view", "choice"), [("auto_power", {"nfft": 64}), ("movie", {"band_hz": (1e4, 2e4)})]
)
def test_an_option_that_changes_nothing_is_not_ignored_in_silence(run, view, choice):
    with pytest.warns(UserWarning, match=next(iter(choice))):
        drawn(run, view, **choice)


@pytest.mark.slow
def test_the_commands_take_the_options(run, launch, tmp_path):
    def start(command, out, *words):
        zoom = "--time-s", *ZOOM["time_s"], "--band-hz", *ZOOM["band_hz"]
        return launch.delta(command, store_folder(run), "--out", out, *zoom, *words)

    settings = "--nfft", 32, "--preprocess", "[{kind: highpass, cutoff_hz: 1e4}]"
    start("plot", "a.svg", *settings, "--colour-limits", 100, 107).ends_with(
        0, "warning: colour_limits [100.0, 107.0] hold no value"
    )
    # Matplotlib writes each text into a comment.
    texts = re.findall(r"<!-- (.*) -->", (tmp_path / "a.svg").read_text())
    assert {"100", "107", "15", "45"} <= set(texts)
    assert any(text.startswith("nfft 32") for text in texts)
    start("plot", "b.png", "--colour-limits", -30, -70).ends_with(2, "the lower first")
    start("report", "r.html").ends_with(0)
    # The report has the whole shot, the selection, and a close-up of each mode.
    page = (tmp_path / "r.html").read_text()
    assert page.count('<img alt="Spectrogram') == 2 + page.count('<figure id="mode-')
