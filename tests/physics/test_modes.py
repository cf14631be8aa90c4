"""The search for modes finds planted lines with their times and places, and nothing in noise."""

import numpy as np
import pytest
from msgspec.structs import replace

import delta
from delta.bench.inline import read_chunks, run_inline
from delta.model.timebase import Span, Timebase
from delta.sources import open_source
from tests.physics.spectra import BIN_HZ, CHUNK_SIZE, FS, NFFT, noise, sine
from tests.support.records import array_source, load

N_CHUNKS = 10
CHUNK_S = CHUNK_SIZE / FS


@pytest.fixture(params=["samples", "summary"])
def source(request):
    return request.param


@pytest.fixture
def modes_in(tmp_path, source):
    def modes_in(samples, preprocess=(), spans=None):
        config = load(
            tmp_path,
            source=array_source(tmp_path, samples, CHUNK_SIZE, z=0.02 * np.arange(len(samples))),
            stft={"nfft": NFFT},
            analysis=["kurtosis"],
            preprocess=list(preprocess),
            storage={"samples": source == "samples"},
        )
        run_id = f"run{len(list(tmp_path.glob('runs/*')))}"
        with open_source(config) as opened:
            header = opened.header
            if spans:
                header = replace(header, timebase=Timebase(FS, CHUNK_SIZE, spans))
            run_inline(config, header, read_chunks(opened), run_id)
        modes = delta.open_run(config.storage.path, run_id).modes()
        assert modes.source == source
        return modes

    return modes_in


def line(frequency_hz, chunks=range(N_CHUNKS)):
    """Return a sine of amplitude 1 that is on only in the given chunks."""
    return sine(frequency_hz, N_CHUNKS) * np.isin(range(N_CHUNKS), chunks).repeat(CHUNK_SIZE)


pytestmark = pytest.mark.slow


def test_noise_has_no_modes(modes_in):
    assert modes_in(noise(8, N_CHUNKS)).sizes["mode"] == 0


def test_modes_have_their_frequency_time_amplitude_and_place(modes_in):
    samples = noise(4, N_CHUNKS)
    samples[:2] += np.outer([0.6, 1], line(12_345))
    samples[2] = np.nan
    samples[3] += 2 * line(31_000, [4, 5])
    modes = modes_in(samples)
    np.testing.assert_allclose(modes.frequency, [31_000, 12_345], atol=BIN_HZ / 20)
    np.testing.assert_allclose(modes.amplitude, [2, 1], rtol=0.03)
    np.testing.assert_allclose(modes.start, [4 * CHUNK_S, 0], atol=CHUNK_S / 20)
    np.testing.assert_allclose(modes.end, [6 * CHUNK_S, 10 * CHUNK_S], atol=CHUNK_S / 20)
    np.testing.assert_allclose(modes.z, [0.06, 0.02])
    assert modes.channel.values.tolist() == ["3", "1"]
    assert modes.n_channels.values.tolist() == [1, 2]


@pytest.mark.parametrize(("chunks", "n_modes"), [([0, 1, 4, 5], 1), ([0, 1, 5, 6], 2)])
def test_a_mode_may_miss_two_chunks_but_not_three(modes_in, chunks, n_modes):
    assert modes_in(noise(1, N_CHUNKS) + line(20e3, chunks)).sizes["mode"] == n_modes


def test_a_slow_chirp_is_one_mode(modes_in):
    chirp = sum(line(20e3 + chunk * BIN_HZ, [chunk]) for chunk in range(N_CHUNKS))
    modes = modes_in(noise(1, N_CHUNKS) + chirp)
    assert modes.frequency.values == pytest.approx([20e3 + 4.5 * BIN_HZ], abs=BIN_HZ / 4)


def test_a_gap_in_the_recording_ends_a_mode(modes_in):
    half = N_CHUNKS * CHUNK_SIZE // 2
    modes = modes_in(noise(1, N_CHUNKS) + line(20e3), spans=[Span(0, half, 0), Span(half, half, 3)])
    assert sorted(modes.start.values) == pytest.approx([0, 3], abs=CHUNK_S / 20)


def test_a_line_too_faint_for_one_chunk_is_found_in_the_mean(modes_in):
    samples = noise(4, N_CHUNKS)
    samples[1] += 0.18 * line(26 * BIN_HZ)
    assert modes_in(samples[:, :CHUNK_SIZE]).sizes["mode"] == 0
    modes = modes_in(samples)
    assert modes.frequency.values == pytest.approx([26 * BIN_HZ], abs=BIN_HZ / 2)
    assert (modes.start.item(), modes.end.item()) == pytest.approx((0, N_CHUNKS * CHUNK_S))


def test_only_the_pass_band_is_searched_and_its_gain_is_undone(modes_in):
    lowpass = {"kind": "lowpass", "cutoff_hz": 25e3}
    modes = modes_in(noise(1, N_CHUNKS) + line(21e3) + line(40e3), [lowpass])
    assert modes.frequency.values == pytest.approx([21e3], abs=BIN_HZ / 20)
    assert modes.amplitude.values == pytest.approx([1], rel=0.03)
