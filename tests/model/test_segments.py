import numpy as np
import pytest

from delta.model.segments import Segmenting, significance

HANN = np.hanning(65)[:-1]


def test_segments_that_do_not_overlap_are_independent():
    assert Segmenting.of(HANN, 64, 1000).effective(15) == 15


def test_half_overlapping_hann_segments_are_correlated_by_a_sixth():
    segmenting = Segmenting.of(HANN, 32, 1000)
    assert segmenting.overlaps == pytest.approx([1 / 36], rel=1e-4)
    assert segmenting.leaks == pytest.approx([4 / 9, 1 / 36])
    assert segmenting.effective(10) == pytest.approx(10 / (1 + 2 * 0.9 / 36))


def test_the_count_of_segments():
    assert [Segmenting.of(HANN, 32, 1000).count(n) for n in (63, 64, 95, 96)] == [0, 1, 1, 2]
    assert Segmenting.of(HANN, 32, 1000, decimation=2).count(191) == 2
    assert np.isnan(Segmenting.of(HANN, 32, 1000).significance(1))


def test_one_in_twenty_unrelated_pairs_exceeds_the_significance_level():
    x, y = np.random.default_rng(0).normal(size=(2, 20_000, 16)).view(complex)
    coherence = abs((x * y.conj()).sum(1)) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)
    assert np.mean(coherence > significance(8)) == pytest.approx(0.05, abs=0.005)
