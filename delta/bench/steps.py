"""Benchmarks of each preprocessing step, and of the bicoherence kernel against NumPy."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from delta.bench.inline import read_chunks, run_inline
from delta.bench.kernels import FS, NFFT, chunk
from delta.bench.table import Table, time_interleaved
from delta.config.loading import config_from
from delta.errors import DeltaError
from delta.results.analyze import analyze
from delta.sources import open_source
from delta.sources.kstar.simulator import simulate

N_TIMED_CHUNKS = 8
BICOHERENCE_CHANNELS = 24
STEPS: dict[str, list[dict[str, Any]]] = {
    "none": [],
    "bandpass 5-9 kHz": [{"kind": "bandpass", "band_hz": [5e3, 9e3]}],
    "bandpass 20-80 kHz": [{"kind": "bandpass", "band_hz": [2e4, 8e4]}],
    "highpass 100 Hz": [{"kind": "highpass", "cutoff_hz": 100}],
    "decimate by 4": [{"kind": "decimate", "factor": 4}],
    "wavelet": [{"kind": "wavelet"}],
    "svd": [{"kind": "svd", "rank": 10}],
}


def steps(repeats: int) -> Iterator[Table]:
    """Measure how much each preprocessing step adds to a worker's time for a chunk."""
    times: dict[str, list[float]] = defaultdict(list)
    logging.getLogger("delta.processor").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="delta-bench-") as scratch, threadpool_limits(1):
        simulate(Path(scratch, "shot.h5"), 2 * N_TIMED_CHUNKS)
        common_settings = {
            "source": {"kind": "kstar_ecei", "path": "shot.h5"},
            "storage": {"backend": "null"},
        }
        configs = {
            name: config_from(common_settings | {"preprocess": each}, Path(scratch))
            for name, each in STEPS.items()
        }
        with open_source(configs["none"]) as source:
            header = source.header
            chunks = list(read_chunks(source))
        for _ in range(repeats):
            for name, config in configs.items():
                entries = run_inline(config, header, chunks, "steps")
                # Only the chunks in the middle are timed, because they have both margins.
                middle = entries[N_TIMED_CHUNKS // 2 :][:N_TIMED_CHUNKS]
                times[name] += [
                    1e3 * sum(timing.seconds for timing in entry.timings if timing.stage != "queue")
                    for entry in middle
                ]
    unfiltered_ms = median(times["none"])
    rows = [
        {"step": name, "ms": median(each), "added_%": 100 * (median(each) / unfiltered_ms - 1)}
        for name, each in times.items()
    ]
    yield Table("steps", "A worker's time for a chunk of the paper's workload, on one thread", rows)


def bicoherence(repeats: int) -> Iterator[Table]:
    """Time the bicoherence of `delta.analyze` and of NumPy, after checking that they agree."""
    samples = chunk(BICOHERENCE_CHANNELS)
    ours = partial(analyze, samples, FS, NFFT, analyses="bicoherence")
    theirs = partial(numpy_bicoherence, samples, NFFT)
    with threadpool_limits(1):
        difference = float(np.nanmax(np.abs(ours()["bicoherence"].to_numpy() - theirs())))
        if not difference < 1e-4:
            raise DeltaError(
                f"the bicoherence differs from NumPy's by {difference:.1e}: report this"
            )
        times = time_interleaved({"NumPy": theirs, "delta.analyze": ours}, repeats)
    rows = [
        {"contender": name, "ms_a_pair": ms / len(samples), "speedup": times["NumPy"] / ms}
        for name, ms in times.items()
    ]
    rows[-1]["difference"] = difference
    yield Table("bicoherence", f"{len(samples)} channels at nfft {NFFT}, on one thread", rows)


def numpy_bicoherence(samples: NDArray[np.float32], nfft: int) -> NDArray[np.float32]:
    """Return each channel's squared bicoherence, (channel, f1, f2), as fast as NumPy allows.

    It works in single precision, on the triangle f2 <= f1 alone, and uses BLAS for the denominator.
    """
    from scipy import fft, signal

    segments = np.lib.stride_tricks.sliding_window_view(samples, nfft, axis=1)[:, :: nfft // 2]
    window = signal.get_window("hann", nfft).astype(np.float32)
    spectra = fft.rfft((segments - segments.mean(axis=2, keepdims=True)) * window)
    n_bins = spectra.shape[2]
    f1, f2 = np.tril_indices(n_bins)
    is_below_nyquist = f1 + f2 < n_bins
    f1 = f1[is_below_nyquist]
    f2 = f2[is_below_nyquist]
    result = np.full((len(samples), n_bins, n_bins), np.nan, np.float32)
    for X, square in zip(np.ascontiguousarray(spectra.transpose(0, 2, 1)), result, strict=True):
        power = X.real**2 + X.imag**2
        bispectrum = np.abs(np.vecdot(X[f1 + f2], X[f1] * X[f2]))
        norm = np.sqrt((power @ power.T)[f1, f2]) * np.sqrt(power.sum(axis=1))[f1 + f2]
        triangle = (bispectrum / norm) ** 2
        square[f1, f2] = triangle
        square[f2, f1] = triangle
    return result
