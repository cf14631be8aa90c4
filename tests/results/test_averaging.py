"""Averages over a stored run agree with SciPy, whichever stored results they are read from."""

import numpy as np
import pytest

from tests.support.oracle import Oracle, correlation, cross_spectra, mixed_noise
from tests.support.records import FS, array_source, stored_run

SOURCES = {
    "cross_spectrum": {"analysis": ["cross_spectrum"], "processor": {"batch_mb": 0.002}},
    "cross_power": {},
    "summary": {"analysis": ["kurtosis"]},
}


@pytest.mark.parametrize("backend", ["local", pytest.param("mongo", marks=pytest.mark.slow)])
@pytest.mark.parametrize("source", SOURCES)
def test_a_window_is_averaged_by_segment_and_without_bad_chunks(tmp_path, request, source, backend):
    x = mixed_noise(4, 4500) * np.linspace(1, 3, 4500)
    x[1, 2500] = np.nan
    uri = {"uri": request.getfixturevalue("mongo_uri")} if backend == "mongo" else {}
    more = SOURCES[source] | {"storage": {"backend": backend, **uri}, "stft": {"nfft": 64}}
    with stored_run(tmp_path, array_source(tmp_path, x, 1000), **more) as run:
        found = run.average((0.01, 0.05), ref="2", cmp="1,3")
    assert (found.source, found.segments.values.tolist()) == (source, [74, 104])
    for i, (cmp, chunks) in enumerate([(1, [1, 3, 4]), (3, [1, 2, 3, 4])]):
        parts = [cross_spectra(x[[2, cmp], 1000 * c :][:, :1000], [0], [1], FS, 64) for c in chunks]
        S, power = (
            np.average(each, 0, [30] * (len(chunks) - 1) + [14])
            for each in zip(*parts, strict=True)
        )
        pair = found.isel(pair=i)
        np.testing.assert_allclose(pair.cross_spectrum, S[0], rtol=1e-3)
        np.testing.assert_allclose(pair.cross_power, np.abs(S[0]), rtol=1e-3)
        np.testing.assert_allclose(pair.coherence, np.abs(S[0]) / np.sqrt(power.prod(0)), atol=1e-4)
        np.testing.assert_allclose(np.exp(1j * pair.cross_phase), S[0] / np.abs(S[0]), atol=1e-3)
        np.testing.assert_allclose(pair.cross_correlation, correlation(S, FS, 64)[0], atol=1e-4)


def test_coherence_can_be_averaged_at_an_nfft_that_the_summary_lacks(tmp_path):
    x = mixed_noise(200, 4000)
    analysis = [{"kind": "cross_spectrum", "ref": "0", "cmp": "1-2"}]
    run = stored_run(
        tmp_path, array_source(tmp_path, x, 4000), stft={"nfft": 1024}, analysis=analysis
    )
    Oracle(x, [0, 0], [1, 2], FS, 1024).check("coherence", run.average().coherence)
