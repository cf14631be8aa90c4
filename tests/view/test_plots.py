"""`delta.plot`, and the commands `plot` and `report`, on stored runs."""

import base64
import io
import re
from html import escape

import numpy as np
import pytest
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from msgspec.structs import replace
from numpy.testing import assert_allclose
from PIL import Image

import delta
from delta.bench.inline import read_chunks, run_inline
from delta.cli.views import plot as plot_command
from delta.model.channels import Channels
from delta.model.chunkset import ChunkSet
from delta.model.messages import Header
from delta.model.timebase import Span, Timebase
from delta.sources import open_source
from delta.sources.files.archive import write_archive
from delta.view.catalogue import GROUPS, NEEDS, VIEWS
from tests.support.oracle import mixed_noise
from tests.support.plots import colours, drawn, store_folder
from tests.support.records import FS, MARKUP, array_source, load, stored_run
from tests.support.triage import CHUNK_SIZE, quiet_samples, rank_source

PLUGIN = """
import numpy as np, delta

@delta.output(over="channel", unit="samples", axes={"amplitude": ([0.5, -0.5, 1.5], "V")})
def histogram(chunk):
    return [np.histogram(row, [-1, 0, 1, 2])[0][[1, 0, 2]] for row in chunk.signal]

@delta.output(over=None, unit="V", axes={"which": ["least", "most"]})
def extremes(chunk):
    return [np.nanmin(chunk.signal), np.nanmax(chunk.signal)]
"""


@pytest.fixture(scope="module")
def run(shot_file, tmp_path_factory):
    analysis = [
        {"kind": "cross_spectrum", "ref": "1204"},
        {"kind": "cross_phase", "pairs": "vertical"},
        {"kind": "signal", "time_s": [0.01, 0.011]},
        {"kind": "bicoherence", "ref": "1202", "pairs": "self"},
        "band_rms",
    ]
    source = {"kind": "kstar_ecei", "path": shot_file}
    with stored_run(tmp_path_factory.mktemp("plots"), source, shot=22289, analysis=analysis) as run:
        yield run


@pytest.fixture
def ranked_run(tmp_path):
    source = array_source(tmp_path, quiet_samples(), CHUNK_SIZE) | {"max_chunks": 4}
    config = load(tmp_path, source=source, triage={}, analysis=["band_rms"])
    with open_source(config) as opened:
        header = replace(opened.header, ranking=rank_source(config))
        run_inline(config, header, read_chunks(opened), "ranked")
    return delta.open_run(tmp_path / "runs")


def shows_data(ax):
    """Return whether there is any finite point, cell or bar. An empty curve does not count."""
    arrays = [line.get_ydata() for line in ax.lines]
    for collection in ax.collections:
        if isinstance(collection, QuadMesh):
            arrays.append(collection.get_array().filled(np.nan))
        else:
            arrays += [path.vertices for path in collection.get_paths()]
    return any(np.isfinite(np.asarray(values, float)).any() for values in arrays)


@pytest.mark.parametrize(
    "view", [pytest.param(view, marks=[pytest.mark.slow] * (view in NEEDS)) for view in VIEWS]
)
def test_every_view_has_units_and_is_in_the_help(run, view, request):
    if view in NEEDS:
        run = delta.open_run(request.getfixturevalue("island_folder") / "runs", "ecei")
    if view == "scores":
        run = request.getfixturevalue("ranked_run")
    ax = drawn(run, view)
    assert re.search(r"\[(s|m|kHz|µs)\]", ax.get_xlabel())
    assert shows_data(ax)
    assert re.search(rf"\b{view}\b", plot_command.help)


def test_maps_are_true_to_scale_and_the_phase_is_cyclic(run):
    figure, window = Figure(), {"time_s": (0, 0.06), "band_hz": (10e3, 13e3)}
    axes = delta.plot(run, "maps", figure.subplots(2, 3), **window)
    assert len(axes) == len(GROUPS["maps"])
    assert {ax.get_aspect() for ax in axes} == {1}
    assert_allclose(colours(axes[0]), run.power_map(**window))
    assert_allclose(colours(axes[3]), run.images("1204", **window).coherence)
    assert axes[4].collections[0].cmap.name == "twilight"
    assert axes[4].collections[0].get_clim() == (-np.pi, np.pi)


def test_an_analysis_is_drawn_as_it_declares_itself(run):
    swapped = colours(drawn(run, "cross_phase", ref="0903", cmp="0803"))
    assert_allclose(swapped, run.pair("cross_phase", "0903", "0803").T)
    assert_allclose(colours(drawn(run, "band_rms")).ravel(), run["band_rms"].mean("time"), 1e-6)
    assert_allclose(colours(drawn(run, "bicoherence")), run["bicoherence"].mean("time")[0].T, 1e-5)
    line = drawn(run, "signal", ref="0101").lines[0]
    is_shown = np.isfinite(line.get_ydata())
    assert is_shown.sum() == 500
    assert_allclose(line.get_ydata()[is_shown], run["signal"].sel(channel="0101"))


def test_a_plugin_analysis_is_drawn(tmp_path):
    (tmp_path / "drawn_too.py").write_text(PLUGIN)
    samples, analysis = mixed_noise(3, 3000), ["drawn_too:histogram", "drawn_too:extremes"]
    run = stored_run(tmp_path, array_source(tmp_path, samples, 1000), analysis=analysis)
    ax, chunks = drawn(run, "histogram", ref=2), np.split(samples, 3, axis=1)
    assert ax.get_ylabel() == "amplitude [V]"
    assert_allclose(colours(ax).T, [np.histogram(x[2], [-1, 0, 1, 2])[0] for x in chunks])
    assert_allclose(drawn(run, "extremes").lines[1].get_ydata(), np.max(chunks, (1, 2)), 1e-6)


def test_a_long_trace_keeps_a_spike(tmp_path):
    samples = mixed_noise(2, 60_000)
    samples[0, 31_234] = 99
    source = array_source(tmp_path, samples, 1000)
    run = stored_run(tmp_path, source, stft={"nfft": 64}, analysis=["signal"])
    t, y = drawn(run, "traces", ref=0).lines[-1].get_data()
    assert len(t) < 4500
    assert (t[np.argmax(y)], y.max()) == (pytest.approx(31_234 / FS), 99)


def test_a_gap_in_the_recording_stays_blank(tmp_path):
    timebase = Timebase(FS, 1000, [Span(0, 2000, 0.0), Span(2000, 1000, 1.0)])
    channels, chunks = Channels.in_a_line(["a", "b"]), np.split(mixed_noise(2, 3000), 3, axis=1)
    header = Header(shot=None, source="", channels=channels, timebase=timebase, dtype="<f8")
    write_archive(tmp_path / "pulses.h5", header, ChunkSet.below(3), chunks.__getitem__)
    source = {"kind": "array", "path": "pulses.h5", "chunk_size": 1000}
    ax = drawn(run := stored_run(tmp_path, source, stft={"nfft": 64}), "spectrogram")
    assert_allclose(ax.collections[0].get_coordinates()[0, :, 0], [0, 0.01, 0.02, 1, 1.01])
    assert np.isnan(colours(ax)).all(axis=0).tolist() == [False, False, True, False]
    assert np.isnan(drawn(run, "traces").lines[0].get_ydata()).sum() == 1


@pytest.mark.parametrize(
    ("places", "x_label", "y_label"),
    [
        ({}, "channel number", "power"),
        ({"R": np.linspace(1, 2, 9), "z": np.zeros(9)}, "R [m]", "power"),
        ({"R": np.ones(9), "z": np.linspace(0, 1, 9)}, "z [m]", "power"),
        ({"R": np.arange(9) % 3.0, "z": np.arange(9) // 3.0}, "R [m]", "z [m]"),
    ],
)
@pytest.mark.slow
def test_an_array_is_laid_out_as_its_channels_lie(tmp_path, places, x_label, y_label):
    source = array_source(tmp_path, mixed_noise(9, 2000), 1000, **places)
    run = stored_run(tmp_path, source, stft={"nfft": 64})
    axes = delta.plot(run, "maps", Figure().subplots(6))
    assert axes[0].get_xlabel() == x_label
    assert axes[0].get_ylabel().startswith(y_label)
    assert bool(axes[2].texts[0].get_text().count("source.positions")) == (not places)


@pytest.mark.parametrize(
    ("view", "choice", "phrase"),
    [
        ("spectogram", {}, "did you mean 'spectrogram'"),
        ("pair_phase", {"ref": "0305"}, "0305 is low signal"),
        ("movie", {"time_s": (0.05, 0.06), "analysis": "signal"}, "from 0.01 to 0.011 s"),
        ("power_map", {"band_hz": (3e5, 4e5)}, "holds no frequency"),
        ("maps", {}, "give 6"),
    ],
)
def test_what_cannot_be_drawn_says_why(run, view, choice, phrase):
    with pytest.raises(delta.InputError, match=phrase):
        drawn(run, view, **choice)


def test_a_pair_that_is_neither_stored_nor_computable_names_its_analysis(tmp_path):
    source = array_source(tmp_path, mixed_noise(3, 2000), 1000)
    settings = {"stft": {"nfft": 64}, "analysis": ["band_rms"], "storage": {"samples": False}}
    with pytest.raises(delta.InputError, match='"cross_spectrum", "ref": "0"'):
        drawn(stored_run(tmp_path, source, **settings), "pair_phase", ref=0, cmp=2)


@pytest.mark.slow
def test_the_command_writes_each_format(run, launch, tmp_path):
    def plot(out, *words):
        return launch.delta("plot", store_folder(run), "--out", out, *words)

    short_movie = "--view", "movie", "--time-s", 0.01, 0.010012
    commands = [
        plot("new/a.png"),
        plot("a.pdf", "--view", "pair"),
        plot("a.svg", "--view", "timing"),
        plot("a.gif", *short_movie, "--fill"),
        plot("frames", *short_movie, "--every", 4),
    ]
    plot("a.doc").ends_with(2, ".png, .pdf, .svg")
    plot("b.gif", "--view", "movie", "--analysis", "signal").ends_with(2, "500 frames", "--every 3")
    for command in commands:
        command.ends_with(0)
    for name, start in (("new/a.png", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.svg", b"<?xml")):
        assert (tmp_path / name).read_bytes().startswith(start)
    with Image.open(tmp_path / "a.gif") as movie:
        assert movie.n_frames == 6
    assert sorted(p.name for p in tmp_path.glob("frames/*")) == ["run.00000.png", "run.00001.png"]


@pytest.mark.slow
@pytest.mark.parametrize("keeps_samples", [True, False])
def test_the_report_stands_alone_and_keeps_names_as_text(launch, tmp_path, keeps_samples):
    samples = mixed_noise(len(MARKUP), 4000)
    samples[-1], samples[0] = 0, samples[0] + 9 * np.sin(2 * np.pi * 2e4 * np.arange(4000) / FS)
    source = array_source(tmp_path, samples, 1000, names=np.array(MARKUP))
    storage = {"samples": keeps_samples}
    stored_run(tmp_path, source, stft={"nfft": 128}, analysis=["auto_power"], storage=storage)
    launch.delta(
        "report", "runs", "run", "--out", "r.html", "--cmp", MARKUP[2], "--ref", MARKUP[1]
    ).ends_with(0)
    page = (tmp_path / "r.html").read_text()
    for phrase in ("at 20.00 kHz", "Time in the queue", "STFT time", "s activity", "set the pace"):
        assert phrase in page
    names_entry_for_images = "&#34;kind&#34;: &#34;cross_spectrum&#34;" in page
    assert names_entry_for_images != keeps_samples
    assert escape(MARKUP[-1]) in page
    assert not re.search(r'<(script|link|i)\b|<a\b(?![^>]* href="#[a-z0-9-]+")', page)
    # The shot has 2 pictures, the mode 3 (and images from the samples), the whole shot's maps 1,
    # the analysis 1, the ledger 2 and the timing 2.
    embedded = re.findall(r'<img alt="[^"]+" src="data:image/png;base64,([^"]+)">', page)
    assert len(embedded) == page.count("<img") == 11 + keeps_samples
    for text in embedded:
        with Image.open(io.BytesIO(base64.b64decode(text))) as picture:
            assert np.ptp(np.asarray(picture)), "the picture is blank"


def test_unmasked_bad_channels_and_skipped_chunks_are_shown_as_such(shot_file, tmp_path):
    source = {"kind": "kstar_ecei", "path": shot_file, "channels": "0301-0408"}
    analysis = [{"kind": "cross_spectrum", "when": {"time_s": [0.03, 0.05]}}]
    masked = stored_run(tmp_path, source, "masked", analysis=analysis)
    unmasked = source | {"mask_bad": False}
    run = stored_run(tmp_path, unmasked, analysis=analysis, storage={"samples": False})
    assert_allclose(*(colours(drawn(each, "spectrogram"))[:, 1:] for each in (run, masked)), 1e-5)
    ax = drawn(run, "coherence_image")
    assert ax.texts[0].get_text().startswith("0.02 to 0.06 s")
    assert ax.lines[0].get_ydata() == run.channels.z.sel(channel="0305").item()
