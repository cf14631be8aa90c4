"""The whole scoring on a few short hard shots, on whose seeds no threshold was chosen."""

from collections import Counter

import numpy as np
import pytest

from delta.bench.validation.parts import score_shot
from delta.sources.kstar.hard_shots.family import draw_shot

pytestmark = pytest.mark.slow


def test_what_is_planted_is_found_and_measured_within_its_errors(tmp_path):
    scores = [score_shot(draw_shot(seed, 10), tmp_path) for seed in range(2000, 2004)]
    outcomes = [
        Counter(each.outcome for verdicts in score.verdicts.values() for each in verdicts)
        for score in scores
    ]
    total = sum(outcomes, Counter())
    assert total["found"] >= max(0.95 * (total["found"] + total["missed"]), 20)
    assert scores[-1].truth.is_quiet
    assert not total["spurious"]
    sigmas = np.concatenate(
        [d.sigmas for score in scores for d in score.deviations if "velocity" in d.quantity]
    )
    assert np.mean(np.abs(sigmas[~np.isnan(sigmas)]) <= 1) == pytest.approx(0.68, abs=0.07)
