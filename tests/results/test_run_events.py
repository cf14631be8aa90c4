"""`Run.events` and `Run.conditional_average` on stored runs with planted crashes."""

import msgspec
import numpy as np
import pytest
import scipy.stats
import xarray as xr

import delta
from delta.bench.inline import run_inline
from delta.model.messages import ChunkData
from delta.model.timebase import Span, Timebase
from delta.physics.events.event_list import EventList
from delta.results import trace_reader
from delta.results.events import find_events
from delta.results.run import snapshot_of
from delta.sources import open_source
from tests.support.crashes import AXIS_R, INVERSION, View
from tests.support.records import array_source, load

LAG_S = (-1e-3, 2e-3)
ELMS = [0.01996, 0.0331, 0.0472, 0.0654]  # The first lies across the edge of a chunk.


@pytest.fixture(scope="module")
def view():
    view = View(length_s=0.08).sawtooth(0.0087)
    for time in ELMS:
        view.elm(time, recovery_s=2e-3)
    return view


@pytest.fixture(scope="module")
def run(view, tmp_path_factory):
    return view.run(tmp_path_factory.mktemp("crashes"))


def without_chunk(run, chunk):
    """Make a run read as if one of its chunks had not come."""
    store = snapshot_of(run).store
    entries = [entry for entry in store.entries(run.id) if entry.chunk != chunk]
    store.entries = lambda _: entries
    return run


def test_the_events_are_described(run):
    events = run.events()
    assert events.kind.values.tolist() == ["sawtooth", *["elm"] * 4]
    np.testing.assert_allclose(events.time, [0.0087, *ELMS], atol=2e-5)
    np.testing.assert_allclose(events["size"], [0.094, *[0.2] * 4], rtol=0.1)
    np.testing.assert_allclose(events.inversion_R, [AXIS_R + INVERSION, *[np.nan] * 4], atol=3e-3)
    assert events.channel.values.tolist() == ["0", *["7"] * 4]
    np.testing.assert_allclose(events.R, [2.04, *[2.2] * 4])
    assert (events.time.units, events["size"].units, events.source) == ("s", "dx/x", "samples")


def test_events_are_selected_by_time_and_kind(run):
    assert run.events(kind="elm").sizes["event"] == 4
    assert run.events([(0, 0.02), (0.04, 0.05)], ["elm", "crash"]).sizes["event"] == 2
    assert run.events((0.07, 0.08)).kind.values.tolist() == []
    with pytest.raises(delta.InputError, match=r"'elms' is no kind of event.*elm"):
        run.events(kind="elms")
    with pytest.raises(delta.InputError, match="outside the shot"):
        run.events((20, 30))


def test_the_events_are_plain_data(run):
    found = find_events(snapshot_of(run))
    assert msgspec.json.decode(msgspec.json.encode(found), type=EventList) == found


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["nc", "mat", "csv"])
def test_the_events_are_exported(run, tmp_path, suffix):
    path = tmp_path / f"events.{suffix}"
    run.export(path, "events", (0, 0.04))
    if suffix == "nc":
        written = xr.load_dataset(path)
        assert written.kind.values.tolist() == ["sawtooth", "elm", "elm"]
        np.testing.assert_array_equal(written.time, run.events().time[:3])
    assert b"sawtooth" in path.read_bytes().replace(b"\0", b"")
    with pytest.raises(delta.InputError, match="no event to export"):
        run.export(path, "events", (0.07, 0.08))


@pytest.mark.slow
@pytest.mark.parametrize("has_samples", [True, False])
@pytest.mark.parametrize(
    ("fs", "chunk_size"), [(1e3, 64), (2e4, 333), (1e5, 1009), (1e5, 10**6), (2e6, 50_021)]
)
def test_any_rate_and_chunk_size(tmp_path, fs, chunk_size, has_samples):
    length_s = 0.4 if chunk_size in (64, 10**6) else 0.05
    time_s = 0.4321 * length_s
    view = View(fs=fs, length_s=length_s, noise=0.003).sawtooth(time_s)
    events = view.run(tmp_path, chunk_size, storage={"samples": has_samples}).events()
    assert events.kind.values.tolist() == ["sawtooth"]
    assert events.source == ("samples" if has_samples else "summary")
    assert abs(events.time.item() - time_s) < 3 * events.time_error.item() < max(3 / fs, 8e-4)


@pytest.mark.slow
def test_a_crash_at_the_edge_of_a_section_is_listed_once(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_reader, "MAX_SECTION_POINTS", 1)
    view = View(fs=12_500, length_s=1.3, noise=0.002)
    times = 0.2048 * np.arange(1, 7) + 8e-5 * np.arange(-4, 2)
    for time in times:
        view.elm(time)
    np.testing.assert_allclose(view.run(tmp_path).events().time, times, atol=1e-4)


@pytest.mark.parametrize("n_channels", [1, 8])
def test_without_positions_no_kind_is_claimed(tmp_path, n_channels):
    view = View(np.linspace(2.04, 2.2, n_channels), length_s=0.005).sawtooth(0.0024)
    view.samples -= 1
    events = view.run(tmp_path, positions=False, source={"normalise": "none"}).events()
    assert events.kind.values.tolist() == ["crash"]
    assert events.time.item() == pytest.approx(0.0024, abs=5e-5)
    assert events["size"].units == "a.u."
    assert events[["R", "z", "inversion_R"]].to_array().isnull().all()


@pytest.mark.slow
@pytest.mark.parametrize("length_s", [1e-4, 4e-4, 0.02])
@pytest.mark.parametrize("level", [0, np.nan, None])
def test_an_empty_or_tiny_record_has_no_events(tmp_path, length_s, level):
    view = View(length_s=length_s, fs=5e5)
    if level is not None:
        view.samples[:] = level
    assert view.run(tmp_path, 5000).events().sizes == {"event": 0}


@pytest.mark.slow
def test_gaps_are_no_events_and_hide_none(tmp_path):
    """The level falls in a missing chunk and in a pause, and one channel has a NaN."""
    view = View(length_s=0.08).elm(0.018).elm(0.032).elm(0.053)
    view.add(-0.2, view.t >= 0.025).add(-0.2, view.t >= 0.05)
    view.samples[2, 3100] = np.nan
    config = load(tmp_path, source=array_source(tmp_path, view.samples, 1000), stft={"nfft": 16})
    pulses = Timebase(view.fs, 1000, [Span(0, 5000, 0.0), Span(5000, 3000, 1.05)])
    with open_source(config) as opened:
        header = msgspec.structs.replace(opened.header, timebase=pulses)
    parts = enumerate(np.split(view.samples.astype(header.dtype), 8, axis=1))
    run_inline(config, header, [ChunkData.pack(header, *part) for part in parts], "run")
    run = without_chunk(delta.open_run(config.storage.path), 2)

    np.testing.assert_allclose(run.events().time, [0.018, 0.032, 1.053], atol=5e-5)
    with pytest.warns(UserWarning, match="missing chunk 2"):
        run.events((0, 0.04))
    with pytest.warns(UserWarning, match="1 outside the recording"):
        assert run.conditional_average([0.049, 1.053], LAG_S).n_events.max() == 1


@pytest.mark.parametrize("preprocess", [[], [{"kind": "lowpass", "cutoff_hz": 1e4}]])
def test_the_conditional_average_is_the_mean_of_the_signals(run, preprocess):
    mean = run.conditional_average(ELMS, LAG_S, [7, 2], preprocess=preprocess)
    signals = [run.signal(np.add(time, LAG_S), [7, 2], preprocess=preprocess) for time in ELMS]
    np.testing.assert_allclose(mean.signal, np.mean(signals, axis=0), atol=1e-7)
    student = scipy.stats.t.ppf(scipy.stats.norm.cdf(1), 3)
    np.testing.assert_allclose(mean.error, student * scipy.stats.sem(signals), atol=1e-7)
    np.testing.assert_allclose(mean.lag, np.arange(-100, 200) / 1e5)
    assert mean.channel.values.tolist() == ["7", "2"]


def test_the_mean_of_the_listed_events_has_the_planted_shape(run):
    decimate = [{"kind": "decimate", "factor": 2}]
    mean = run.conditional_average(run.events(kind="elm").time, LAG_S, 7, preprocess=decimate)
    lag = mean.lag.values
    planted = 1 - 0.2 * (lag / 1e-4).clip(0, 1) * np.exp(-(lag - 1e-4).clip(0) / 2e-3)
    np.testing.assert_allclose(mean.signal[0], planted / planted.mean() - 1, atol=0.025)


def test_events_that_lack_samples_are_left_out_and_counted(tmp_path):
    view = View(length_s=0.06)
    view.samples[0, 1500] = view.samples[1, 1500] = view.samples[1, 4500] = np.nan
    run = without_chunk(view.run(tmp_path), 2)
    with pytest.warns(UserWarning, match="2 outside the recording .* and 1 over missing"):
        mean = run.conditional_average([0.0005, 0.015, 0.015, 0.019, 0.045, 0.059], LAG_S, "0-2")
    assert (mean.n_outside, mean.n_missing, mean.n_events.values.tolist()) == (2, 1, [1, 0, 2])
    assert mean.reason.values.tolist() == ["one event gives no error", "masked in every event", ""]
    assert mean.signal.notnull().all("lag").values.tolist() == [True, False, True]
    assert mean.error.notnull().any("lag").values.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("times", "lag_s", "message"),
    [
        ([], LAG_S, "times is empty"),
        ([0.02, np.nan], LAG_S, "NaN"),
        ("elm", LAG_S, "not a list of numbers"),
        (xr.Dataset(), LAG_S, r"run.events\(\).time"),
        ([(0.01, 0.02)], LAG_S, "not a list of numbers"),
        ([20, 1e300], LAG_S, "2 outside the recording"),
        (ELMS, (2e-3, -1e-3), "lag_s"),
        (ELMS, (-1, 2), "further than the shot is long"),
        (ELMS, (1e-6, 2e-6), "between two samples"),
    ],
)
def test_a_bad_question_is_refused(run, times, lag_s, message):
    with pytest.raises(delta.InputError, match=message):
        run.conditional_average(times, lag_s)


@pytest.mark.slow
def test_the_windows_before_the_events_give_the_precursor(tmp_path):
    view = View([2.1, 2.2], np.arange(-2, 3) * 0.02, fs=2e5, length_s=0.08)
    for time, phase in zip(ELMS, [0, 2, 3, 5], strict=True):
        since = view.t - time
        envelope = 0.03 * np.exp(since.clip(max=0) / 1e-3) * (abs(since + 5e-4) < 5e-4)
        wave = np.exp(1j * (2 * np.pi * 25e3 * since + phase - 45 * view.z[:, None]))
        view.elm(time).samples += (view.R[:, None] > 2.15) * envelope * wave.real
    run = view.run(tmp_path, 2000)
    times = run.events(kind="elm").time.values
    before = run.average(np.column_stack([times - 1e-3, times]), ref=5, cmp=7, stft={"nfft": 64})
    peak = before.squeeze().isel(frequency=before.cross_power.values.argmax())
    assert (len(times), peak.frequency.item()) == (4, pytest.approx(25e3))
    assert peak.cross_phase.item() / 0.02 == pytest.approx(45, rel=0.1)
