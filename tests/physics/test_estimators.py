"""Estimates of planted turbulence: their errors cover the truth, or a reason says why not."""

import numpy as np
import pytest

from delta.physics.averages import phase_error
from delta.physics.correlation_length import correlation_lengths
from delta.physics.maps import coherence_map, images, velocity_map
from tests.physics.spectra import CHUNK_SIZE, FS, SPACING_M, average_of, in_chunks, noise, sine

BAND_HZ = 10e3, 30e3
MIDDLE = 10  # The reference, in a column of 21 channels.


def turbulence(n_channels, n_chunks, delay=1.5, length_m=0.05, shape=1, noise_rms=0.3, seed=0):
    """Return eddies around 20 kHz, which take `delay` samples from one channel to the next."""
    rng = np.random.default_rng([seed, 1])
    f = np.fft.rfftfreq(n_chunks * CHUNK_SIZE, 1 / FS)
    steps = np.arange(n_channels)[:, None]
    coherence = np.exp(-((abs(steps - steps.T) * SPACING_M / length_m) ** shape))
    mixing = np.linalg.cholesky(coherence + 1e-9 * np.eye(n_channels))
    white = np.fft.rfft(mixing @ rng.standard_normal((n_channels, n_chunks * CHUNK_SIZE)))
    response = np.exp(-(((f - 20e3) / 7e3) ** 2) / 4 - 2j * np.pi * f * steps * delay / FS)
    return np.fft.irfft(white * response) + noise_rms * noise(n_channels, n_chunks, seed)


def neighbours_of(samples):
    return average_of(in_chunks(samples), range(len(samples) - 1), range(1, len(samples)), parts=8)


def against(samples, ref):
    return average_of(in_chunks(samples), [ref] * len(samples), range(len(samples)))


def assert_covered(deviations):
    """Check that about 68 % of the deviations are within 1, allowing for their number."""
    deviations = np.abs(np.ravel(deviations))
    tolerance = 0.04 + 2.5 * np.sqrt(0.68 * 0.32 / len(deviations))
    assert np.mean(deviations < 1) == pytest.approx(0.68, abs=tolerance)
    assert np.mean(deviations < 4) >= 0.99


def chirp(n_chunks, from_hz=42e3):
    """Return a sweep down by 14 kHz, within the first chunk."""
    t = np.arange(n_chunks * CHUNK_SIZE) / FS
    return np.sin(np.pi * (t / 0.01).clip(0, 1)) * np.sin(2 * np.pi * (from_hz - 7e5 * t) * t)


DISTURBANCES = {
    "none": lambda: 0,
    "two lines": lambda: 30 * sine(4e3, 6) + 0.3 * sine(23.3e3, 6),
    "chirp": lambda: 1.5 * chirp(6),
    "white pick-up": lambda: 0.25 * noise(1, 6, seed=9),
    "crashes": lambda: np.interp(np.arange(6 * CHUNK_SIZE) % 7001, [0, 6991, 7001], [0, 3, 0]),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("delay", "disturbance"),
    [*((1.5, name) for name in DISTURBANCES), (0.4, "none"), (-9, "two lines"), (28, "none")],
)
def test_the_velocitys_error_covers_the_truth(delay, disturbance):
    samples = turbulence(101, 6, delay, length_m=0.08) + DISTURBANCES[disturbance]()
    found = velocity_map(neighbours_of(samples))
    assert found.velocity.count() > 90
    assert ((found.reason == "") == found.velocity.notnull()).all()
    deviations = ((found.velocity - SPACING_M * FS / delay) / found.velocity_error).values
    assert_covered(deviations[np.isfinite(deviations)])


def test_a_flow_too_fast_for_a_velocity_still_has_a_delay():
    found = velocity_map(neighbours_of(turbulence(41, 1, delay=0.02)))
    assert (found.reason == "the delay cannot be told from zero").all()
    assert_covered((found.delay - 0.02 / FS) / found.delay_error)


def test_the_skirts_of_a_strong_line_are_not_coherent_signal():
    samples = noise(4, 2) + 3000 * sine(10.3e3, 2)
    beside = neighbours_of(samples).within((13e3, 16e3))
    assert beside.coherence.min() > 0.9
    for found in (
        coherence_map(beside),
        images(against(samples, 0).within((13e3, 16e3))).coherence,
    ):
        assert found.isnull().all()
        assert "only leakage" in found.reason[1, 0].item()
    assert np.isnan(beside.phase_error).all()
    assert np.isnan(beside.correlation).all()


@pytest.mark.parametrize("n", [2, 4, 30])
def test_a_phases_error_covers_the_truth_with_few_segments(n):
    common, x, y = np.random.default_rng(n).standard_normal((3, 4000, 2 * n)).view(complex)
    x, y = x + 6 * common, y + 6 * common
    S = np.mean(x * y.conj(), axis=1)
    coherence = abs(S) / np.sqrt(np.mean(abs(x) ** 2, axis=1) * np.mean(abs(y) ** 2, axis=1))
    covered = np.mean(abs(np.angle(S)) < phase_error(coherence, np.array(n)))
    assert covered == pytest.approx(0.68, abs=0.03 if n > 2 else 0.15)


@pytest.mark.slow
@pytest.mark.parametrize("band_hz", [(19e3, 21e3), BAND_HZ])
@pytest.mark.parametrize("common", [sine(20.2e3), noise(1, seed=5)[0]], ids=["line", "broadband"])
def test_the_phase_of_an_image_is_within_its_error_and_does_not_turn(common, band_hz):
    samples = noise(201) + common
    samples[0] = common  # Noise in the reference would be one error that all the channels share.
    found = images(against(samples, 0).within(band_hz))
    assert_covered((found.cross_phase / found.phase_error)[1:])
    assert found.phase_turns_in == 0


def test_the_broadband_coherence_survives_a_turning_phase():
    samples = turbulence(5, 4, delay=5, noise_rms=0)
    found = images(against(samples, 0).within(BAND_HZ)).isel(column=0)
    planted = np.exp(-np.arange(5) * SPACING_M / 0.05)
    np.testing.assert_allclose(found.broadband_coherence, planted, atol=0.035)
    assert (found.coherence[1:] < planted[1:] / 2).all()
    assert found.phase_turns_in == 4


@pytest.mark.slow
def test_the_broadband_coherence_of_noise_has_no_floor_and_keeps_to_its_level():
    found = images(against(noise(401)[:, :CHUNK_SIZE], 0).within(BAND_HZ)).isel(row=np.s_[1:])
    assert found.broadband_coherence.median() < 0.02  # A bin's own coherence is about 0.12.
    is_above = found.broadband_coherence > found.broadband_significance
    assert is_above.mean() == pytest.approx(0.05, abs=0.03)
    assert found.phase_turns_in == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "disturbance"),
    [
        ({}, "two lines"),
        ({"shape": 2, "length_m": 0.07}, "crashes"),
        ({"delay": 7}, "none"),
        ({"delay": 0.3}, "white pick-up"),
    ],
)
def test_the_correlation_lengths_error_covers_the_truth(options, disturbance):
    planted = options.get("length_m", 0.05)
    deviations = []
    for seed in range(16):
        samples = turbulence(21, 6, seed=seed, **options) + DISTURBANCES[disturbance]()
        samples[MIDDLE] += 0.5 * noise(1, 6, seed + 100)[0]
        found = correlation_lengths(against(samples, MIDDLE))
        assert found.vertical_error < 0.12 * planted
        deviations.append((found.vertical - planted) / found.vertical_error)
    assert_covered(deviations)
    assert "too few good channels" in found.horizontal_reason.item()


@pytest.mark.parametrize(
    ("length_m", "reason", "limit_m"),
    [
        (0.011, "shorter than the spacing of", 0.04),
        (1, "longer than", 0.1),
        (1e-4, "no neigh", None),
    ],
)
def test_a_length_that_the_channels_cannot_resolve_is_nan(length_m, reason, limit_m):
    found = correlation_lengths(against(turbulence(21, 3, 0.5, length_m), MIDDLE))
    assert found.vertical.isnull()
    assert reason in found.vertical_reason.item()
    if limit_m:
        assert min(limit_m, length_m) < found.vertical_bound < max(limit_m, length_m)


def test_one_noisy_channel_does_not_shorten_the_length():
    samples = turbulence(21, 4, shape=2, noise_rms=0.1)
    samples[MIDDLE + 2] += noise(1, 4, seed=7)[0]
    found = correlation_lengths(against(samples, MIDDLE))
    assert abs(found.vertical - 0.05) < 3 * found.vertical_error < 0.006


def test_a_mode_alone_has_no_correlation_length():
    samples = 0.1 * noise(21) + np.exp(-abs(np.arange(21)[:, None] - MIDDLE) / 2) * sine(20e3)
    assert correlation_lengths(against(samples, MIDDLE).within(BAND_HZ)).vertical.isnull()
