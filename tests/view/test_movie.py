"""The movie's frames against NumPy's and SciPy's, and the pixels of its files."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from matplotlib import colormaps
from numpy.testing import assert_allclose
from PIL import Image
from scipy.signal import butter, sosfiltfilt

import delta
from delta.model.channels import Channels
from delta.model.chunkset import ChunkSet
from delta.model.messages import Header
from delta.model.timebase import Span, Timebase
from delta.results.arguments import validate_arguments
from delta.results.run import snapshot_of
from delta.sources.files.archive import write_archive
from delta.view.context import ViewContext, ViewOptions
from delta.view.image_files import write_view
from delta.view.movie import Movie
from tests.support.oracle import mixed_noise
from tests.support.plots import colours, drawn
from tests.support.records import FS, array_source, stored_run

# Two pulses, of which the second ends in a chunk that is too short to be analysed.
TIMEBASE = Timebase(FS, 1000, [Span(0, 8000, 0.0), Span(8000, 6030, 1.0)])
TIMES = np.r_[np.arange(8000) / FS, 1 + np.arange(6030) / FS]
SAMPLES = 20 + mixed_noise(3, len(TIMES)) + np.linspace(0, 9, len(TIMES))
SAMPLES[1, 3000:4000] = 7  # A constant channel is bad.
MASKED = np.where(SAMPLES == 7, np.nan, SAMPLES)
BANDPASS = [{"kind": "bandpass", "band_hz": [8e3, 12e3], "order": 3}]


def pulsed_run(folder, source=(), **settings):
    channels = Channels.in_a_line(["a", "b", "c"])
    header = Header(shot=None, source="", channels=channels, timebase=TIMEBASE, dtype="<f8")
    chunks = np.split(SAMPLES, range(1000, len(TIMES), 1000), axis=1)
    write_archive(folder / "pulses.h5", header, ChunkSet.below(len(chunks)), chunks.__getitem__)
    source = {"kind": "array", "path": "pulses.h5", "chunk_size": 1000, **dict(source)}
    return stored_run(folder, source, **{"stft": {"nfft": 64}, "analysis": ["band_rms"]} | settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pulsed_run(tmp_path_factory.mktemp("movie"), {"normalise": "chunk"}) as run:
        yield run


@pytest.fixture(scope="module")
def camera(shot_file, tmp_path_factory):
    """Return a run of two rows of a simulated ECEI, and their counts above the offsets."""
    names = [f"{row:02d}{column:02d}" for row in (3, 4) for column in range(1, 9)]
    with h5py.File(shot_file) as file:
        counts = np.array([file[f"ECEI/ECEI_GT{name}/Voltage"][:] for name in names], float)
    counts[names.index("0305")] = np.nan  # It is dead.
    source = {"kind": "kstar_ecei", "path": shot_file, "channels": "0301-0408", "max_chunks": 4}
    with stored_run(tmp_path_factory.mktemp("camera"), source, analysis=["band_rms"]) as run:
        yield run, counts - np.median(counts[:, 500:5500], axis=1, keepdims=True)


def context_of(run, is_interactive=False, **options):
    options = validate_arguments(ViewOptions, **options)
    return ViewContext(snapshot_of(run), options, is_interactive=is_interactive)


def play(context, every=None):
    """Return the times of a movie's frames, their values as (channel, frame), and the subtitle."""
    movie = Movie.from_context(context, every)
    numbers = range(len(movie.frames))
    values = np.transpose([values for values, _ in movie.frames.read(numbers)])
    return np.array([movie.frames.time(i) for i in numbers]), values, movie.panel(0).subtitle


def mean_of_finite(values):
    return np.ma.masked_invalid(values).mean(axis=1).filled(np.nan)


def block_means(signal, times, size):
    """Return the mean times and values of blocks that start again with each pulse."""
    pulses = (np.flatnonzero(times < 0.5), np.flatnonzero(times > 0.5))
    blocks = [pulse[i : i + size] for pulse in pulses for i in range(0, len(pulse), size)]
    values = np.transpose([mean_of_finite(signal[:, block]) for block in blocks])
    return [times[block].mean() for block in blocks], values


def relative(samples):
    return samples / mean_of_finite(samples)[:, None] - 1


def write(context, path, every=None, colour_limits=None):
    write_view(context, "movie", path, every, lambda _done, _total: None, colour_limits)


@pytest.mark.parametrize("seed", range(8))
def test_frames_are_means_of_any_window_with_one_normalisation(run, seed):
    rng = np.random.default_rng(seed)
    first, last = np.sort(rng.choice(len(TIMES), 2, replace=False))
    # The short frames are read from the samples, and the long ones from the summary.
    every = int(rng.integers(30, 50) if seed % 2 else rng.integers(50, 900))
    context = context_of(run, time_s=(TIMES[first], TIMES[last] + 0.5 / FS))
    times, values, _ = play(context, every)
    window = slice(first, last + 1)
    expected_times, expected = block_means(relative(MASKED[:, window]), TIMES[window], every)
    assert_allclose(times, expected_times, atol=1e-9)
    assert_allclose(values, expected, atol=2e-6)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({}, MASKED),
        ({"mask_bad": False}, SAMPLES),
        ({"reference_window_s": [0, 0.01]}, MASKED / SAMPLES[:, :1000].mean(axis=1)[:, None] - 1),
    ],
)
@pytest.mark.slow
def test_the_whole_shot_has_about_200_frames_and_says_what_they_average(tmp_path, source, expected):
    times, values, subtitle = play(context_of(pulsed_run(tmp_path, source)))
    assert subtitle == "means over 710 µs, Nyquist 704.2 Hz"
    expected_times, expected = block_means(expected, TIMES, 71)
    assert_allclose(times, expected_times, atol=1e-9)
    assert_allclose(values, expected, atol=1e-5)


def test_a_last_frame_of_a_few_noisy_samples_is_left_out(run):
    _, values, _ = play(context_of(run, time_s=(0, 1981 / FS)))
    assert_allclose(
        values, block_means(relative(SAMPLES[:, :1981]), TIMES[:1980], 10)[1], atol=2e-6
    )


def test_a_filter_sees_the_samples_around_the_window(run):
    _, values, subtitle = play(context_of(run, time_s=(0.0095, 0.0105), preprocess=BANDPASS))
    sections = butter(3, [8e3, 12e3], "bandpass", fs=FS, output="sos")
    signal = SAMPLES[:, :3000] / SAMPLES[:, 950:1050].mean(axis=1)[:, None]
    assert subtitle == "every sample, 10 µs apart, filtered"
    assert_allclose(values, sosfiltfilt(sections, signal)[:, 950:1050], atol=1e-5)


def test_a_band_that_the_frames_cannot_resolve_is_never_shown_as_its_alias(run, tmp_path):
    window = {"time_s": (0, 0.02)}
    with pytest.raises(delta.InputError, match="frames of 100 µs are too long for the filter's"):
        play(context_of(run, preprocess=BANDPASS, **window))
    filtered_run = pulsed_run(tmp_path, {"normalise": "chunk"}, preprocess=BANDPASS)
    expected = block_means(relative(SAMPLES[:, :2000]), TIMES[:2000], 10)[1]
    for context in (
        context_of(run, is_interactive=True, preprocess=BANDPASS, **window),
        context_of(filtered_run, **window),
    ):
        _, values, subtitle = play(context)
        assert subtitle.endswith(", not filtered")
        assert_allclose(values, expected, atol=2e-6)
    with pytest.warns(UserWarning, match="The movie is not filtered"):
        drawn(filtered_run, "movie", **window)


def test_a_run_without_samples_shows_its_stored_signal_or_says_what_it_lacks(tmp_path):
    settings = {"source": {"normalise": "chunk"}, "storage": {"samples": False}}
    (tmp_path / "bare").mkdir()
    with pytest.raises(delta.InputError, match=r"storage\.samples true, or add"):
        drawn(pulsed_run(tmp_path / "bare", **settings), "movie")
    run = pulsed_run(tmp_path, analysis=["signal"], **settings)
    times, values, subtitle = play(context_of(run, time_s=(0.009, 0.011)), 7)
    by_chunk = np.hstack([relative(SAMPLES[:, :1000]), relative(SAMPLES[:, 1000:2000])])
    assert_allclose(times, TIMES[900:1100:7])
    assert_allclose(values, by_chunk[:, 900:1100:7], atol=2e-6)
    assert subtitle == "stored samples, 70 µs apart, not averaged, normalised by chunk"


def test_a_camera_s_frame_is_dt_over_t_in_colours_that_fit_the_window(camera):
    run, levels = camera
    # The window lies across the edge between two chunks.
    expected = relative(levels[:, 29_950:30_050])
    ax = drawn(run, "movie", time_s=(0.0399, 0.0401), at_s=0.04)
    assert ax.get_title() == "Signal at 0.040000 s"
    assert_allclose(colours(ax).ravel(), expected[:, 50], atol=2e-6)
    limit = np.nanmax(np.abs(expected))
    assert_allclose(ax.collections[0].get_clim(), (-limit, limit), 1e-4)
    with pytest.warns(UserWarning, match="No channel of the movie is good"):
        drawn(run, "movie", time_s=(-0.01, -0.009))


@pytest.mark.parametrize(
    ("is_interactive", "every", "size"), [(False, 500, 500), (True, None, 150)]
)
def test_long_frames_from_the_summary_are_means_of_the_samples(camera, is_interactive, every, size):
    run, levels = camera
    # The dashboard rounds frames of 143 samples up to whole points of the summary, which have 10.
    _, values, _ = play(context_of(run, is_interactive, time_s=(0.003, 0.06)), every)
    expected = relative(levels[:, 11_500:40_000]).reshape(len(levels), -1, size).mean(axis=2)
    assert_allclose(values, expected, atol=2e-6)


def test_no_frame_spans_a_missing_chunk(run):
    context = context_of(run, time_s=(0.005, 0.025))
    entries = {chunk: entry for chunk, entry in context.snapshot.entries.items() if chunk != 1}
    context = replace(context, snapshot=replace(context.snapshot, entries=entries))
    with pytest.warns(UserWarning, match="missing chunk 1"):
        times, values, _ = play(context, 300)
    blocks = np.split(relative(SAMPLES[:, np.r_[500:1000, 2000:2500]]), [300, 500, 800], axis=1)
    assert_allclose(times * FS, [649.5, 899.5, 2149.5, 2399.5])
    assert_allclose(values.T, [block.mean(axis=1) for block in blocks], atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["crash.gif", "frames"])
def test_a_file_shows_a_crash_in_the_colours_of_its_scale(tmp_path, name):
    levels = np.interp(np.arange(2000), [998, 1002], [0.8, -0.8])
    samples = levels + 1e-4 * mixed_noise(9, 2000)
    places = {"R": np.arange(9) % 3.0, "z": np.arange(9) // 3.0}
    source = array_source(tmp_path, samples, 1000, **places)
    run = stored_run(tmp_path, source, stft={"nfft": 64}, analysis=["band_rms"])
    write(context_of(run, time_s=(998 / FS, 1003 / FS)), tmp_path / name, colour_limits=(-1, 1))
    images = []
    for path in sorted(tmp_path.glob("frames/*")) or [tmp_path / name]:
        with Image.open(path) as file:
            for frame in range(file.n_frames):
                file.seek(frame)
                images.append(np.asarray(file.convert("RGB"), int))
    assert len(images) == 5

    expected = 255 * colormaps["coolwarm"]((levels[998:1003] + 1) / 2)[:, :3]
    is_close = np.array(
        [(abs(image - rgb) < 4).all(axis=2) for image, rgb in zip(images, expected, strict=True)]
    )
    # These pixels have the right colour in every frame, so they are those of the nine dots.
    assert is_close.all(axis=0).sum() > 9 * 40
    assert all((image[0, 0] > 250).all() for image in images)


def test_too_many_frames_are_refused_before_anything_is_read(run, tmp_path):
    with pytest.raises(delta.InputError, match=r"7,015 frames: .* --every 71 for 200"):
        write(context_of(run), tmp_path / "long.gif", every=2)
    assert not list(tmp_path.iterdir())
