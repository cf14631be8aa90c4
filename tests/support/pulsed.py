"""A small run with a pause, a missing chunk and bad channels, and what its windows must hold."""

import numpy as np
import scipy.signal
from hypothesis import strategies as st
from msgspec import structs

import delta
from delta.bench.inline import run_inline
from delta.model.messages import ChunkData
from delta.model.timebase import Span, Timebase
from delta.sources import open_source
from tests.support.oracle import mixed_noise
from tests.support.records import FS, array_source, load

CHUNK = 500
NAMES = ["a", "b", "c", "flat", "nan"]
# The first pulse ends in a chunk that is too short to analyse.
PULSES = [Span(0, 2030, -0.01), Span(2030, 3300, 0.05)]
MISSING_CHUNK = 8
# These are the samples between the gaps, and the sample at which their pulse starts.
STRETCHES = [(slice(0, 2030), 0), (slice(2030, 3530), 2030), (slice(4030, 5330), 2030)]
TIME = np.concatenate([pulse.start_s + np.arange(pulse.n_samples) / FS for pulse in PULSES])
R = np.linspace(2.0, 2.04, 5)
Z = np.linspace(0.0, 0.2, 5)

SAMPLES = (20 + 50 * TIME + mixed_noise(5, len(TIME))).astype(np.float32)
SAMPLES[3, 1000:1500] = 21
SAMPLES[4, 4780] = np.nan
IS_MASKED = np.zeros(SAMPLES.shape, bool)
IS_MASKED[3, 1000:1500] = IS_MASKED[4, 4530:5030] = True

LOWPASS = scipy.signal.butter(4, 1e4, fs=FS, output="sos")
ANTI_ALIAS = scipy.signal.cheby1(8, 0.05, 0.8 / 3, output="sos")
# Each has the steps, what SciPy does for them, and the decimation, which divides no chunk.
FILTERS = {
    "none": ([], None, 1),
    "lowpass": (
        [{"kind": "lowpass", "cutoff_hz": 1e4, "order": 4}],
        lambda x: scipy.signal.sosfiltfilt(LOWPASS, x),
        1,
    ),
    "decimate": (
        [{"kind": "decimate", "factor": 3}],
        lambda x: scipy.signal.sosfiltfilt(ANTI_ALIAS, x),
        3,
    ),
}
# The first sample of each chunk, and the end of the last.
EDGES = [0, 500, 1000, 1500, 2000, 2030, 2530, 3030, 3530, 4030, 4530, 5030, 5330]
# A sample's number, often one at the edge of a chunk or of a gap.
samples = st.integers(0, len(TIME)) | st.builds(
    lambda edge, shift: int(np.clip(edge + shift, 0, len(TIME))),
    st.sampled_from(EDGES),
    st.integers(-1, 1),
)
windows = st.lists(samples, min_size=2, max_size=2, unique=True).map(sorted)


def storage_in(folder, request, label):
    """Return the `storage` that a fixture's parameter names: "local", "gridfs" or "files"."""
    storage = {"path": folder / "runs"}
    if request.param != "local":
        uri = request.getfixturevalue("mongo_server").uri(f"{label}_{request.param}")
        storage |= {"backend": "mongo", "uri": uri, "datastore": request.param}
    return storage


def pulsed_run(folder, **settings):
    """Store the run, normalised by chunk, delete its source, and return the run."""
    source = array_source(folder, SAMPLES, CHUNK, names=NAMES, R=R, z=Z) | {"normalise": "chunk"}
    defaults = {"stft": {"nfft": 64}, "analysis": [{"kind": "coherence", "pairs": "vertical"}]}
    config = load(folder, source=source, **defaults | settings)
    with open_source(config) as opened:
        header = structs.replace(opened.header, timebase=Timebase(FS, CHUNK, PULSES))
    source["path"].unlink()
    chunks = [
        ChunkData.pack(header, index, SAMPLES[:, span.first_sample :][:, : span.n_samples])
        for index, span in enumerate(header.timebase.chunks())
        if index != MISSING_CHUNK
    ]
    run_inline(config, header, chunks, "run")
    return delta.open_run(config.storage.uri or config.storage.path, "run")


def seconds(window, offset=0):
    time = np.append(TIME, TIME[-1] + 1 / FS)
    return tuple(time[window] - offset / FS)


def assert_close(result, expected, scale, tolerance=1e-4):
    assert result.shape == expected.shape
    np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
    assert not (np.abs(result - expected) > tolerance * scale).any()


def expected_parts(first, stop, process=None, decimation=1):
    """Return the times and the signal of the samples `first` to `stop`, for each part with no gap.

    `process` filters all the samples between two gaps, before the window is cut from them.
    """
    number = np.arange(len(TIME))
    in_window = (first <= number) & (number < stop)
    is_stored = np.zeros(len(TIME), bool)
    for stretch, _ in STRETCHES:
        is_stored[stretch] = True
    is_masked = IS_MASKED.copy()
    if decimation > 1:  # Its filter's margins reach the NaN from the chunks on both sides.
        is_masked[4, 4030:] = True
    counts = in_window & is_stored & ~is_masked
    with np.errstate(invalid="ignore"):
        mean = np.where(counts, SAMPLES, 0).sum(axis=1, dtype=float) / counts.sum(axis=1)
    parts = []
    for stretch, pulse_start in STRETCHES:
        signal = SAMPLES[:, stretch] / mean[:, None] - 1
        if process:
            signal = process(np.nan_to_num(signal))
        signal[is_masked[:, stretch]] = np.nan
        kept = in_window[stretch] & ((number[stretch] - pulse_start) % decimation == 0)
        if kept.any():
            parts.append((TIME[stretch][kept], signal[:, kept]))
    return parts


def expected_segments(parts, nfft, fs=FS, overlap=0.5):
    """Return SciPy's segment centres, and spectra (channel, frequency, segment) of some parts.

    The spectra are scaled so that the mean of X conj(Y) is the one-sided density.
    """
    centres, spectra = [], []
    for time, signal in parts:
        if len(time) >= nfft:
            _, lag, X = scipy.signal.spectrogram(
                signal, fs, "hann", nfft, int(overlap * nfft), mode="complex"
            )
            X[:, 1 : (nfft + 1) // 2] *= np.sqrt(2)
            centres.append(time[0] + lag)
            spectra.append(X)
    if not spectra:
        return np.empty(0), np.empty((len(NAMES), nfft // 2 + 1, 0))
    return np.concatenate(centres), np.concatenate(spectra, axis=-1)
