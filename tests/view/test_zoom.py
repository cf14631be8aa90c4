"""The views of a time window are as fine as it allows, and agree with SciPy on its samples."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from delta.errors import InputError
from delta.results.arguments import validate_arguments
from delta.results.run import snapshot_of
from delta.view import resolution
from delta.view.catalogue import VIEWS
from delta.view.context import ViewContext, ViewOptions
from delta.view.view_cache import ViewCache
from tests.support.oracle import mixed_noise
from tests.support.records import FS, array_source, stored_run

SAMPLES = mixed_noise(3, 40_000)
SAMPLES[0, 31_234] = 99
HIGHPASS = [{"kind": "highpass", "cutoff_hz": 2e4}]


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """Twenty chunks of 20 ms."""
    folder = tmp_path_factory.mktemp("zoom")
    source = array_source(folder, SAMPLES, 2000)
    with stored_run(folder, source, stft={"nfft": 256}, analysis=["band_rms"]) as run:
        yield snapshot_of(run)


def view(snapshot, name, cache=None, preview_chunks=None, **options):
    options = validate_arguments(ViewOptions, ref=0, **options)
    context = ViewContext(snapshot, options, cache or ViewCache(), preview_chunks, True)
    return VIEWS[name](context)


def without(snapshot, chunk):
    return replace(snapshot, entries={i: e for i, e in snapshot.entries.items() if i != chunk})


def scipy_settings(snapshot, nfft):
    stft = snapshot.settings.stft
    return {"fs": FS, "window": stft.window, "nperseg": nfft, "detrend": stft.detrend}


def centres(edges):
    return (edges[1:] + edges[:-1]) / 2


@pytest.mark.parametrize("channel", [1, None])
def test_a_zoomed_spectrogram_has_each_segment_in_the_band(snapshot, channel):
    options = {"time_s": (0.01234, 0.0987), "band_hz": (1e4, 3e4), "nfft": 64}
    panel = view(snapshot, "spectrogram", channel=channel, **options)
    frequency, time, power = signal.spectrogram(
        SAMPLES[:, 1234:9870], noverlap=32, **scipy_settings(snapshot, 64)
    )
    power = power.mean(axis=0) if channel is None else power[channel]
    (heatmap,) = panel.layers
    assert (panel.x_range, panel.y_range) == (options["time_s"], (10, 30))
    assert_allclose(centres(heatmap.x_edges), 0.01234 + time)
    assert_allclose(centres(heatmap.y_edges), frequency[6:20] / 1e3)
    assert_allclose(heatmap.values, 10 * np.log10(power[6:20]), atol=0.01)


def test_a_long_spectrogram_averages_its_segments_across_blocks(snapshot, monkeypatch):
    monkeypatch.setattr("delta.view.spectrogram.BLOCK_SAMPLES", 1111)
    panel = view(snapshot, "spectrogram", channel=2, nfft=32)
    power = signal.spectrogram(SAMPLES[2], noverlap=16, **scipy_settings(snapshot, 32))[2]
    assert "means of 3 segments" in panel.subtitle
    means = power.reshape(17, 833, 3).mean(axis=2)
    assert_allclose(panel.layers[0].values, 10 * np.log10(means), atol=0.01)


def test_the_resolution_follows_the_zoom_in_time_and_in_frequency(snapshot):
    def cell(**options):
        heatmap = view(snapshot, "spectrogram", channel=0, **options).layers[0]
        return np.diff(heatmap.x_edges).max(), np.diff(heatmap.y_edges).max()

    assert cell(time_s=(0.1, 0.102))[0] < cell(time_s=(0.1, 0.12))[0] < cell()[0]
    assert cell(band_hz=(1e4, 1.1e4))[1] < cell(band_hz=(1e4, 2e4))[1] < cell()[1]


def test_the_envelope_keeps_a_single_sample_and_a_short_window_has_dots(snapshot):
    envelope = view(snapshot, "traces").layers[1]
    assert len(envelope.x) < 1500
    assert (envelope.y.min(), envelope.y.max()) == (SAMPLES[0].min(), 99)
    assert envelope.x[envelope.y.argmax()] == pytest.approx(0.31234, abs=4e-4)

    dots = view(snapshot, "traces", time_s=(0.31231, 0.31237)).layers[-1]
    assert dots.style == "dot"
    assert_allclose([dots.x * FS, dots.y], [range(31_231, 31_237), SAMPLES[0, 31_231:31_237]])


def test_filtered_traces_see_the_samples_around_the_window(snapshot):
    line = view(snapshot, "traces", time_s=(0.095, 0.105), preprocess=HIGHPASS).layers[-1]
    sections = signal.butter(5, 2e4, "highpass", fs=FS, output="sos")
    assert_allclose(line.y, signal.sosfiltfilt(sections, SAMPLES[0])[9500:10_500], atol=1e-4)


def test_a_short_window_gets_shorter_segments_for_its_averages(snapshot):
    panel = view(snapshot, "pair_coherence", cmp=2, time_s=(0.0191, 0.0221))
    assert panel.subtitle == "0.0191 to 0.0221 s, nfft 64, 8 segments"
    expected = signal.coherence(*SAMPLES[::2, 1910:2210], **scipy_settings(snapshot, 64))[1]
    assert_allclose(panel.layers[0].y ** 2, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["spectrogram", "power_map", "phase_image", "pair_power"])
@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"time_s": (0.1, 0.10005)}, "holds 5 samples.* too short"),
        ({"time_s": (0.1, 0.101), "nfft": 128}, "use nfft=64"),
        ({"time_s": (0.061, 0.062)}, "all are missing from 0.06 to 0.08 s"),
    ],
)
def test_a_window_without_a_spectrum_says_why(snapshot, name, options, phrase):
    with pytest.raises(InputError, match=phrase):
        view(without(snapshot, 3), name, **options)


@pytest.mark.filterwarnings("ignore:.*missing")
def test_a_missing_chunk_stays_blank_and_is_named(snapshot):
    traces, spectrogram = (
        view(without(snapshot, 3), name, time_s=(0.05, 0.09)) for name in ("traces", "spectrogram")
    )
    assert "missing chunk 3, between 0.06 and 0.08 s" in traces.warning
    assert spectrogram.warning == traces.warning
    line = traces.layers[-1]
    assert_allclose(line.y, [*SAMPLES[0, 5000:6000], np.nan, *SAMPLES[0, 8000:9000]])
    (heatmap,) = spectrogram.layers
    (blank,) = np.flatnonzero(np.isnan(heatmap.values).any(axis=0))
    assert heatmap.x_edges[blank] < 0.06 < 0.08 < heatmap.x_edges[blank + 1]


@pytest.mark.filterwarnings("ignore:.*missing")
def test_a_cached_average_is_made_again_when_its_window_gains_a_chunk(snapshot):
    cache = ViewCache()
    subtitles = [
        view(each, "pair_power", cache, time_s=(0.04, 0.1)).subtitle
        for each in (without(snapshot, 3), snapshot)
    ]
    assert subtitles == [
        "0.04 to 0.1 s, 2 of its 3 chunks, nfft 256, 28 segments",
        "0.04 to 0.1 s, nfft 256, 42 segments",
    ]


@pytest.mark.parametrize("name", ["spectrogram", "traces"])
def test_a_picture_from_the_summary_says_so(snapshot, monkeypatch, name):
    monkeypatch.setattr(resolution, "PREVIEW_WORK", 1)
    preview = view(snapshot, name, preview_chunks=12, preprocess=HIGHPASS)
    assert (preview.is_preview, "from the summary" in preview.subtitle) == (True, True)
    assert not view(snapshot, name, preprocess=HIGHPASS).warning
    monkeypatch.setattr(resolution, "MAX_WORK", 1)
    coarse = view(snapshot, name, preview_chunks=12, preprocess=HIGHPASS)
    assert not coarse.is_preview
    assert "not applied to so long a window: zoom in" in coarse.warning
