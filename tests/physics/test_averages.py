"""Averages of cross-spectra have the defined signs, weights and statistics."""

import numpy as np
import pytest
from scipy import stats

from delta.physics.averages import BlockSpectra, average_spectra, phase_error
from delta.physics.segment_counts import SegmentRun
from tests.physics.spectra import (
    BIN_HZ,
    FS,
    SEGMENTING,
    WINDOW,
    average_of,
    column_of,
    in_chunks,
    noise,
    sine,
)


def test_a_lagging_cmp_has_a_positive_phase_and_peaks_at_a_negative_lag():
    (x,) = noise(1)
    mean = average_of([np.array([x, np.roll(x, 3)])], [0], [1]).to_dataset("V").isel(pair=0)
    phase = mean.cross_phase.sel(frequency=slice(2e3, 15e3))
    np.testing.assert_allclose(phase, 2 * np.pi * phase.frequency * 3 / FS, atol=0.05)
    assert mean.cross_correlation.idxmax("lag") == pytest.approx(-3 / FS)
    assert mean.cross_correlation.max() == pytest.approx(x.var(), rel=0.03)
    assert (mean.cross_power.units, mean.z.item()) == ("(V)^2/Hz", 0.01)


def test_coherence_is_not_squared_and_the_phase_scatters_as_its_error_says():
    # Half of each channel's power is shared, so the coherence is 0.5 and its square 0.25.
    samples = noise(21, 2) + noise(1, 2, seed=1)
    average = average_of(in_chunks(samples), range(20), range(1, 21)).within((2e3, 48e3))
    mean = average.to_dataset("V")
    assert mean.coherence.mean() == pytest.approx(0.5, abs=0.02)
    assert (mean.cross_phase / mean.phase_error).std() == pytest.approx(1, abs=0.08)


def test_noise_exceeds_the_significance_level_one_time_in_twenty():
    average = average_of(in_chunks(noise(61, 2)), range(60), range(1, 61)).within((2e3, 48e3))
    share = np.mean(average.coherence > average.significance[:, None])
    assert share == pytest.approx(0.05, abs=0.012)


def test_spectra_are_averaged_before_the_coherence_is_derived():
    x = sine(10e3)
    in_phase = np.array([x, x])
    in_antiphase = np.array([x, -x])
    assert average_of([in_phase], [0], [1]).coherence[0, 13] == pytest.approx(1)
    assert average_of([in_phase, in_antiphase], [0], [1]).coherence[0, 13] == pytest.approx(0)


def test_each_pair_is_weighted_by_the_segments_of_its_good_chunks():
    pairs = np.array([0, 0, 1], np.int32), np.array([1, 2, 2], np.int32)
    # The rows hold the third pair and then the first. The second is not given.
    order = np.array([2, 0])
    chunks = [
        BlockSpectra(np.array([[1j], [2]]), np.array([[4.0], [5], [6]]), [SegmentRun(0, 30)]),
        BlockSpectra(
            np.array([[np.nan], [6]]), np.array([[8.0], [9], [np.nan]]), [SegmentRun(4000, 10)]
        ),
    ]
    average = average_spectra(
        chunks, column_of(3), pairs, range(1), BIN_HZ, SEGMENTING, WINDOW, order
    )
    assert average.n_segments.tolist() == [40, 0, 30]
    np.testing.assert_allclose(average.S[:, 0], [3, np.nan, 1j])
    np.testing.assert_allclose(average.Sxx[:, 0], [5, np.nan, 5])
    np.testing.assert_allclose(average.Syy[:, 0], [6, np.nan, 6])
    assert np.isnan(average.significance).tolist() == [False, True, False]


def test_a_constant_channel_has_neither_coherence_nor_phase():
    average = average_of([noise(2) * [[1], [0]]], [0], [1])
    assert np.isnan(average.coherence).all()
    assert np.isnan(average.phase).all()


def test_the_phase_error_stops_at_that_of_a_random_phase():
    errors = phase_error(np.array([0, 0.6, 1]), np.array(50))
    interval = np.arcsin(stats.t.ppf(stats.norm.cdf(1), 98) * 0.8 / np.sqrt(98) / 0.6)
    np.testing.assert_allclose(errors, [np.pi / np.sqrt(3), interval, 0], rtol=1e-6)
