"""What a tolerance does to the coherence of real measurements, by SciPy."""

import numpy as np
import pytest
from scipy import signal

from tests.support.records import load
from tests.support.triage import round_source


@pytest.mark.parametrize(
    ("name", "chunk_size"),
    [("aug_25091_ece", 1000), ("aug_30951_sxr", 2501), ("aug_23418_mirnov", 10_000)],
)
def test_a_tenth_of_the_noise_changes_the_coherence_little(shared, tmp_path, name, chunk_size):
    source = {"kind": "array", "path": shared / "data" / f"{name}.npz", "chunk_size": chunk_size}
    config = load(tmp_path, source=source, stft={"nfft": 128}, transport={"tolerance": 0.1})
    exact, lossy = round_source(config)[1][0]
    is_live = np.ptp(exact, axis=1) > 0
    before, after = (
        np.sqrt(signal.coherence(rows[:-1], rows[1:], nperseg=128)[1])
        for rows in (exact[is_live].astype(float), lossy[is_live].astype(float))
    )
    assert 0 < np.sqrt(np.mean(np.square(after - before))) < 0.01
