"""The effective number of segments, against the correlations of the segments themselves."""

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from delta.model.segments import Segmenting
from delta.physics.segment_counts import SegmentCounter, SegmentRun

NFFT = 16
runs = st.builds(SegmentRun, st.integers(0, 100), st.integers(1, 9))


@given(
    parts=st.lists(st.tuples(runs, st.booleans()), min_size=1, max_size=6),
    name=st.sampled_from(["hann", "boxcar"]),
    hop=st.sampled_from([3, 8, 16]),
)
def test_runs_of_segments_that_overlap_in_any_way(parts, name, hop):
    window = scipy.signal.get_window(name, NFFT)
    counter = SegmentCounter(2, Segmenting.of(window, hop, 1000), window)
    starts = [[], []]
    for run, is_second_good in parts:
        counter.add([run], np.array([True, is_second_good]))
        for pair in range(1 + is_second_good):
            starts[pair] += [run.first_sample + i * hop for i in range(run.n_segments)]

    for firsts, n_segments, n_effective in zip(starts, *counter.totals(), strict=True):
        weights = np.zeros((len(firsts), 300))
        for row, first in zip(weights, firsts, strict=True):
            row[first : first + NFFT] = window / np.linalg.norm(window)
        assert n_segments == len(firsts)
        assert n_effective * np.sum((weights @ weights.T) ** 2) == pytest.approx(len(firsts) ** 2)
        assert n_effective <= len(set(firsts)) + 1e-9
