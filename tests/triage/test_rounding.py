"""The bound on each sample's change, against planted noise."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delta.analysis.screening import Screen
from delta.sources import open_source
from delta.transport.compression.quantiser import quantise
from tests.support.records import array_source, load
from tests.support.triage import round_source

SIZE = 2000
QUIET, DEAD, CLIPPED, DIES, TONE, SPOILT, FADES = range(7)


def faulty_samples(seed, dtype, deviation):
    """Return three chunks with a channel of each fault, and the noise as (channel, chunk)."""
    rng = np.random.default_rng(seed)
    noise = np.full((12, 3), deviation, float)
    noise[QUIET] /= 1000
    noise[FADES, 1] /= 30
    samples = 60 * deviation + np.repeat(noise, SIZE, axis=1) * rng.standard_normal((12, 3 * SIZE))
    samples[DEAD] = noise[DEAD] = 0
    samples[CLIPPED] = samples[CLIPPED].clip(max=60.5 * deviation)
    samples[DIES, SIZE + rng.integers(SIZE) :] = 0
    samples[TONE] += 40 * deviation * np.sin(0.3 * np.arange(3 * SIZE))
    if np.dtype(dtype).kind == "f":
        samples[SPOILT, rng.integers(3 * SIZE, size=3)] = np.nan, np.inf, -np.inf
    return samples.astype(dtype), noise


@given(
    seed=st.integers(0, 2**32),
    dtype=st.sampled_from(["i2", "u2", "i4", "f4", "f8"]),
    deviation=st.floats(0.5, 300),
    exponent=st.integers(-15, 15),
    tolerance=st.sampled_from([0.01, 0.1, 0.5, 2]),
    normalise=st.sampled_from(["none", "chunk"]),
)
def test_the_bound_holds_and_the_flags_stay(
    tmp_path, seed, dtype, deviation, exponent, tolerance, normalise
):
    deviation *= 10.0**exponent if dtype[0] == "f" else 1
    samples, noise = faulty_samples(seed, dtype, deviation)
    source = array_source(tmp_path, samples, SIZE) | {"normalise": normalise}
    config = load(tmp_path, source=source, transport={"tolerance": tolerance})
    header, chunks = round_source(config)
    screen = Screen.of(header, config.source)
    for (exact, lossy), own_noise in zip(chunks, noise.T, strict=True):
        assert lossy.dtype == exact.dtype
        is_finite = np.isfinite(exact)
        np.testing.assert_array_equal(lossy[~is_finite], exact[~is_finite])
        change = np.abs(
            np.subtract(lossy, exact, dtype=float, where=is_finite, out=0 * is_finite * 1.0)
        )
        assert np.all(change.max(axis=1) <= tolerance * own_noise)
        assert np.all(change.max(axis=1) <= np.array(header.steps) / 2)
        assert screen(lossy).bad_channels == screen(exact).bad_channels
        if dtype[0] == "f":  # The bound is used, too.
            assert change[-1].max() > tolerance * deviation / 2


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i8", "u8", "f4", "f8"])
def test_samples_at_the_ends_of_their_type_do_not_wrap_round(dtype):
    limits = (np.finfo if dtype[0] == "f" else np.iinfo)(dtype)
    samples = np.array([[limits.min, 0, limits.max], [limits.max] * 3, [0, 3, 99]], dtype)
    quantised, rounded = quantise(samples, np.full(3, 7.0))
    restored = quantised.restore(dtype)
    assert restored.tobytes() == rounded.tobytes()
    changes = [int(a) - int(b) for a, b in zip(restored.flat, samples.flat, strict=True)]
    assert max(map(abs, changes)) <= 3
    assert restored[2].tolist() == [0, 0, 98]


def test_the_header_tells_a_lossy_stream_from_the_exact_one(tmp_path):
    source = array_source(tmp_path, faulty_samples(0, "f4", 1.0)[0], SIZE)
    headers = [
        round_source(load(tmp_path, source=source, transport={"tolerance": tolerance}))[0]
        for tolerance in (0.1, 0.1, 0.2)
    ]
    with open_source(load(tmp_path, source=source)) as opened:
        exact = opened.header
    assert headers[0] == headers[1]
    assert len({header.identity for header in (*headers, exact)}) == 3
    assert "lossy" in headers[0].caveats[0]
    assert not exact.caveats


@pytest.mark.slow
def test_a_kstar_shot_keeps_its_flags(tmp_path, shot_file):
    source = {"kind": "kstar_ecei", "path": shot_file, "max_chunks": 3}
    config = load(tmp_path, source=source, transport={"tolerance": 5})
    header, chunks = round_source(config)
    screen = Screen.of(header, config.source)
    for exact, lossy in chunks:
        assert screen(lossy).bad_channels == screen(exact).bad_channels != {}
    assert np.mean(exact != lossy) > 0.9
