"""The search for crashes and their classification, on traces with planted features."""

import numpy as np
import pytest

from delta.physics.events.classification import Machine, classify
from delta.physics.events.crashes import STEP_S, find_crashes
from delta.physics.events.mean_event import MeanEvent
from delta.physics.events.timing import clearest_channels, find_onset, timing_window
from delta.physics.events.trace import Trace
from tests.support.crashes import AXIS_R, INVERSION, LOW_FIELD_SIDE, View

ROWS = np.linspace(-0.2, 0.2, 12)
HIGH_FIELD_SIDE = 2 * AXIS_R - LOW_FIELD_SIDE
MACHINE = Machine(AXIS_R, 0.5)

pytestmark = pytest.mark.slow


def events_in(view, machine=None):
    """Return the kind, the inversion radius and the onset of each event, in the order of time."""
    samples = Trace(view.samples, -0.5 / view.fs, 1 / view.fs)
    trace = samples.coarser(max(round(STEP_S * view.fs), 1))
    events = []
    for crash in find_crashes(trace):
        for kind, radius, part in classify(crash, np.array([view.R, view.z]), machine):
            rows = clearest_channels(part)
            around = samples.between(*timing_window(part, trace.step_s))
            around = Trace(around.values[rows], around.start_s, around.step_s)
            events.append((kind, radius, find_onset(part, around, part.change[rows])))
    return sorted(events, key=lambda event: event[2])


def check(view, planted, machine=None, tolerance_s=5e-5):
    """Check that exactly the planted events are found. `planted` has the time of each kind."""
    events = events_in(view, machine)
    assert sorted(kind for kind, *_ in events) == sorted(planted)
    for kind, _, onset in events:
        assert onset.time_s == pytest.approx(planted[kind], abs=tolerance_s)


@pytest.mark.parametrize(
    ("R", "z", "machine", "side", "tolerance"),
    [
        (LOW_FIELD_SIDE, ROWS, None, 1, 1e-3),
        (LOW_FIELD_SIDE, ROWS, MACHINE, 1, 1e-3),
        (LOW_FIELD_SIDE, [0], None, 1, 3e-3),
        (HIGH_FIELD_SIDE, ROWS, None, -1, 1e-3),
        (HIGH_FIELD_SIDE, [0], MACHINE, -1, 3e-3),
        (np.linspace(1.4, 2.2, 41), [0], None, 1, 3e-3),
    ],
)
def test_each_kind_and_the_inversion_in_any_view(R, z, machine, side, tolerance):
    view = View(R, z, noise=0.003).sawtooth(0.01).elm(0.02).crash(-0.1, 0.03)
    check(view, {"sawtooth": 0.01, "elm": 0.02, "crash": 0.03}, machine)
    radii = [radius for _, radius, _ in events_in(view, machine)]
    assert radii == [pytest.approx(AXIS_R + side * INVERSION, abs=tolerance), None, None]


def test_a_temperature_profile_tells_which_end_is_the_edge():
    view = View(np.linspace(1.39, 1.7, 24)).sawtooth(0.01).elm(0.02)
    view.samples *= 3000 * (1 - (view.r[:, None] / 0.43) ** 2)
    check(view, {"sawtooth": 0.01, "elm": 0.02})


@pytest.mark.parametrize(
    ("R", "z"), [([1.9], np.linspace(-0.6, 0.6, 24)), (LOW_FIELD_SIDE, [0.15, 0.17])]
)
def test_a_view_that_misses_the_inversion_on_the_midplane_gives_no_radius(R, z):
    assert [event[:2] for event in events_in(View(R, z).sawtooth(0.01))] == [("sawtooth", None)]


@pytest.mark.parametrize("R", [LOW_FIELD_SIDE, HIGH_FIELD_SIDE])
def test_a_fall_in_the_core_or_half_way_out_is_only_a_crash(R):
    core, shell = View(R, ROWS), View(R, ROWS)
    check(core.crash(-0.1 * ((0.31 - core.r) / 0.05).clip(0, 1), 0.02), {"crash": 0.02})
    check(shell.crash(-0.1 * np.exp(-(((shell.r - 0.32) / 0.02) ** 2)), 0.02), {"crash": 0.02})


def test_an_elm_that_heats_the_scrape_off_layer_is_no_sawtooth():
    view = View(np.linspace(2.04, 2.28, 13))
    x = (view.r - 0.44) / 0.03
    check(view.crash(0.3 * x * np.exp(-(x**2)), 0.02), {"elm": 0.02})


@pytest.mark.parametrize("delay_s", [-2.2e-3, -1e-3, -4e-4, -1e-4, 0, 2e-4, 6e-4, 1.3e-3, 3e-3])
@pytest.mark.parametrize("z", [ROWS, [0]])
def test_a_sawtooth_and_an_elm_close_in_time_are_two(delay_s, z):
    view = View(np.linspace(2.0, 2.22, 12), z).sawtooth(0.02).elm(0.02 + delay_s)
    check(view, {"sawtooth": 0.02, "elm": 0.02 + delay_s})


@pytest.mark.parametrize("period_s", [2.5e-3, 4e-3])
def test_frequent_elms(period_s):
    view = View()
    times = np.arange(0.004, 0.037, period_s)
    for time in times:
        view.elm(time, recovery_s=1.5e-3)
    assert [onset.time_s for *_, onset in events_in(view)] == pytest.approx(times, abs=5e-5)


@pytest.mark.parametrize("hz", [150, 400, 1000, 2300, 8000, 12_500])
def test_a_large_mode_is_no_event_and_hides_none(hz):
    view = View(z=ROWS).mode(hz, 0.1)
    check(view, {})
    check(view.sawtooth(0.0123).elm(0.0271), {"sawtooth": 0.0123, "elm": 0.0271})


@pytest.mark.parametrize("slowing_s", [0.002, 0.005, 0.011, 0.023, 0.047])
@pytest.mark.parametrize("hz", [3100, 8300])
def test_a_mode_that_locks_is_no_event(slowing_s, hz):
    view = View(z=ROWS, length_s=0.07)
    check(view.mode(hz * ((0.055 - view.t) / slowing_s).clip(0, 1), 0.08), {})


@pytest.mark.parametrize("before_lock_s", [0.001, 0.004, 0.008, 0.013, 0.02])
def test_a_mode_that_locks_hides_no_event(before_lock_s):
    view = View(z=ROWS, length_s=0.07)
    view.mode(3100 * ((0.055 - view.t) / 0.05).clip(0, 1), 0.04)
    time_s = 0.055 - before_lock_s
    check(view.sawtooth(time_s).elm(time_s - 0.003), {"sawtooth": time_s, "elm": time_s - 0.003})


DISTURBANCES = {
    "ramp up": lambda t: (t / 0.005).clip(0, 1) - 1,
    "ramp down": lambda t: -0.9 * (t / 0.01).clip(0, 1),
    "switch on": lambda t: -1.0 * (t < 0),
    "spike": lambda t: -0.5 * (abs(t) < 3e-5),
    "dropout": lambda t: -0.5 * (abs(t) < 2e-4),
    "burst": lambda t: 0.2 * np.sin(2 * np.pi * 3e3 * t) * np.exp(-((t / 5e-4) ** 2)),
    "mains": lambda t: 0.1 * np.sin(2 * np.pi * 60 * t),
}


@pytest.mark.parametrize("name", DISTURBANCES)
def test_a_disturbance_of_all_channels_is_no_event(name):
    view = View()
    check(view.add(1, DISTURBANCES[name](view.t - 0.02)), {})


@pytest.mark.parametrize("delay_s", [-0.01, -5e-4, 0, 5e-4])
@pytest.mark.parametrize(("rows", "level"), [([3], 0.4), ([3, 11, 19, 27], 0), ([6, 7], np.nan)])
def test_channels_that_die_are_no_event_and_hide_none(rows, level, delay_s):
    view = View(z=ROWS).elm(0.02, 0.05)
    view.samples[np.ix_(rows, view.t > 0.02 + delay_s)] += level - 1
    check(view, {"elm": 0.02})


@pytest.mark.parametrize("n_channels", [1, 8])
def test_noise_has_no_events(n_channels):
    view = View(LOW_FIELD_SIDE[:n_channels], fs=12_500, length_s=4)
    check(view, {})
    view.samples = 100 + np.cumsum(view.samples - 1, axis=1)
    check(view, {})


@pytest.mark.parametrize("fs", [12_500, 500_000])
def test_the_time_error_covers_the_truth(fs):
    rng = np.random.default_rng(0)
    deviations = []
    for seed in range(100):
        time_s = rng.uniform(0.007, 0.009)
        view = View(fs=fs, length_s=0.016, noise=0.02 * (fs / 5e5) ** 0.5, seed=seed)
        ((*_, onset),) = events_in(view.elm(time_s, 0.08, length_s=rng.uniform(5e-5, 3e-4)))
        deviations.append(abs(onset.time_s - time_s) / onset.error_s)
    assert 0.55 < np.mean(np.less(deviations, 1)) < 0.85
    assert np.mean(np.less(deviations, 3)) > 0.95


@pytest.mark.parametrize("n_events", [2, 3, 20])
def test_the_error_of_a_mean_event_covers_the_truth(n_events):
    event = MeanEvent(10, 2000)
    for noise in np.random.default_rng(0).normal(size=(n_events, 10, 2000)):
        event.add(1e6 + noise)
    assert np.mean(abs(event.mean() - 1e6) < event.error()) == pytest.approx(0.683, abs=0.01)
