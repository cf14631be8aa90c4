"""After a filter, the estimates of a stored run come from the frequencies that it passed."""

import numpy as np
import pytest

import delta
from tests.physics.spectra import CHUNK_SIZE, FS, SPACING_M
from tests.physics.test_estimators import chirp, turbulence
from tests.support.records import array_source, stored_run

pytestmark = pytest.mark.slow

N_CHANNELS = 15
VELOCITY_M_S = SPACING_M * FS / 1.5
BANDPASS = {"kind": "bandpass", "band_hz": [13e3, 27e3]}
# Each step comes with a band that it removes.
STEPS = [
    (BANDPASS, (35e3, 45e3)),
    ({"kind": "lowpass", "cutoff_hz": 24e3}, (35e3, 45e3)),
    ({"kind": "highpass", "cutoff_hz": 16e3}, (2e3, 8e3)),
    ({"kind": "notch", "frequency_hz": 40e3, "width_hz": 6e3}, (39e3, 41e3)),
    ({"kind": "decimate", "factor": 2}, (23e3, 25e3)),
]


def run_of(folder, samples=None, **settings):
    samples = turbulence(N_CHANNELS, 6, noise_rms=0.1) if samples is None else samples
    source = array_source(folder, samples, CHUNK_SIZE, z=SPACING_M * np.arange(N_CHANNELS))
    return stored_run(folder, source, stft={"nfft": 128}, analysis=["kurtosis"], **settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_of(tmp_path_factory.mktemp("unfiltered"))


def assert_has_the_velocity(found):
    assert (abs(found.velocity - VELOCITY_M_S) < 4 * found.velocity_error).all()
    assert found.velocity.median() == pytest.approx(VELOCITY_M_S, rel=0.05)


@pytest.mark.parametrize(("step", "stop_band_hz"), STEPS, ids=[step["kind"] for step, _ in STEPS])
def test_only_the_pass_band_is_used(run, step, stop_band_hz):
    assert_has_the_velocity(run.velocity_map(preprocess=[step]))
    length = run.correlation_length("7", preprocess=[step])
    assert abs(length.vertical - 0.05) < 4 * length.vertical_error < 0.015

    question = {"band_hz": stop_band_hz, "preprocess": [step]}
    for found in (
        run.velocity_map(**question).velocity,
        run.coherence_map(**question),
        run.power_map(**question),
        run.images("7", **question).broadband_coherence,
        run.average(**question).cross_correlation,
    ):
        assert found.isnull().all()
        assert (found.reason == "the filters removed this band").all()
    assert "filters removed" in run.correlation_length("7", **question).vertical_reason.item()


@pytest.mark.parametrize("has_samples", [True, False])
def test_the_runs_own_filter_gives_the_maps_of_its_pass_band(run, tmp_path, has_samples):
    filtered = run_of(tmp_path, preprocess=[BANDPASS], storage={"samples": has_samples})
    assert_has_the_velocity(filtered.velocity_map())
    in_band = run.coherence_map(band_hz=BANDPASS["band_hz"])
    np.testing.assert_allclose(filtered.coherence_map(), in_band, rtol=0.02)


@pytest.mark.parametrize("has_samples", [True, False])
def test_what_wavelet_shrinkage_removed_is_not_used(tmp_path, has_samples):
    step = {"kind": "wavelet", "wavelet": "db8", "method": "VisuShrink", "sigma": 0.3}
    # Slow eddies, which the wavelets keep, leave images of themselves in the empty upper levels.
    samples = np.cumsum(turbulence(N_CHANNELS, 6, noise_rms=0.3), axis=1) / 10
    shrunk = run_of(tmp_path, samples, preprocess=[step], storage={"samples": has_samples})
    found = shrunk.coherence_map(band_hz=(40e3, 48e3))
    assert (found.reason == "the filters removed this band").all()


@pytest.mark.filterwarnings("error")
def test_a_broad_image_warns_and_a_narrow_one_does_not(run):
    with pytest.warns(UserWarning, match="phase turns across this band.*broadband_coherence"):
        run.images("7", band_hz=(5e3, 35e3))
    assert run.images("7", band_hz=(19e3, 21e3)).phase_turns_in == 0


def test_a_chirp_does_not_lengthen_the_correlation(tmp_path):
    profile = np.exp(-(((np.arange(N_CHANNELS)[:, None] - 7) / 4) ** 2))
    samples = turbulence(N_CHANNELS, 6) + 6 * profile * chirp(6, from_hz=27e3)
    found = run_of(tmp_path, samples).correlation_length("7")
    assert abs(found.vertical - 0.05) < 3 * found.vertical_error < 0.01


def test_a_correlation_length_takes_windows_and_needs_positions(run, tmp_path):
    found = run.correlation_length(7, [(0, 0.09), (0.13, 0.2)], (10e3, 30e3), stft={"nfft": 64})
    assert abs(found.vertical - 0.05) < 4 * found.vertical_error < 0.02
    assert (found.n_windows, found.nfft, found.vertical.units) == (2, 64, "m")
    source = array_source(tmp_path, turbulence(3, 1), CHUNK_SIZE)
    with pytest.raises(delta.InputError, match="a correlation length needs channels at known"):
        stored_run(tmp_path, source, analysis=["kurtosis"]).correlation_length("1")
