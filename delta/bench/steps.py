"""What each preprocessing step adds to a chunk's time, and the bicoherence kernel beside NumPy."""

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

N_CHUNKS, BICOHERENCE_CHANNELS = 8, 24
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
    times: dict[str, list[float]] = defaultdict(list)
    logging.getLogger("delta.processor").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="delta-bench-") as scratch, threadpool_limits(1):
        simulate(Path(scratch, "shot.h5"), 2 * N_CHUNKS)
        shared = {
            "source": {"kind": "kstar_ecei", "path": "shot.h5"},
            "storage": {"backend": "null"},
        }
        configs = {
            name: config_from(shared | {"preprocess": each}, Path(scratch))
            for name, each in STEPS.items()
        }
        with open_source(configs["none"]) as source:
            header, parcels = source.header, list(read_chunks(source))
        for _ in range(repeats):
            for name, config in configs.items():
                # Those in the middle, which have both margins.
                middle = run_inline(config, header, parcels, "steps")[N_CHUNKS // 2 :][:N_CHUNKS]
                times[name] += [
                    1e3 * sum(t.seconds for t in entry.timings if t.stage != "queue")
                    for entry in middle
                ]
    plain = median(times["none"])
    rows = [
        {"step": name, "ms": median(each), "added_%": 100 * (median(each) / plain - 1)}
        for name, each in times.items()
    ]
    yield Table("steps", "A worker's time for a chunk of the paper's workload, on one thread", rows)


def bicoherence(repeats: int) -> Iterator[Table]:
    samples = chunk(BICOHERENCE_CHANNELS)
    ours = partial(analyze, samples, FS, NFFT, analyses="bicoherence")
    theirs = partial(numpy_bicoherence, samples, NFFT)
    with threadpool_limits(1):
        gap = float(np.nanmax(np.abs(ours()["bicoherence"].to_numpy() - theirs())))
        if not gap < 1e-4:
            raise DeltaError(f"the bicoherence differs from NumPy's by {gap:.1e}: report this")
        times = time_interleaved({"NumPy": theirs, "delta.analyze": ours}, repeats)
    rows = [
        {"contender": who, "ms_a_pair": ms / len(samples), "speedup": times["NumPy"] / ms}
        for who, ms in times.items()
    ]
    rows[-1]["difference"] = gap
    yield Table("bicoherence", f"{len(samples)} channels at nfft {NFFT}, on one thread", rows)


def numpy_bicoherence(samples: NDArray[np.float32], nfft: int) -> NDArray[np.float32]:
    """In single precision, over the triangle f2 <= f1 alone, with the denominator by BLAS."""
    from scipy import fft, signal

    segments = np.lib.stride_tricks.sliding_window_view(samples, nfft, axis=1)[:, :: nfft // 2]
    window = signal.get_window("hann", nfft).astype(np.float32)
    spectra = fft.rfft((segments - segments.mean(axis=2, keepdims=True)) * window)
    n_bins = spectra.shape[2]
    f1, f2 = np.tril_indices(n_bins)
    f1, f2 = f1[f1 + f2 < n_bins], f2[f1 + f2 < n_bins]
    found = np.full((len(samples), n_bins, n_bins), np.nan, np.float32)
    for X, square in zip(np.ascontiguousarray(spectra.transpose(0, 2, 1)), found, strict=True):
        power = X.real**2 + X.imag**2
        B = np.abs(np.vecdot(X[f1 + f2], X[f1] * X[f2]))
        norm = np.sqrt((power @ power.T)[f1, f2]) * np.sqrt(power.sum(axis=1))[f1 + f2]
        square[f1, f2] = square[f2, f1] = (B / norm) ** 2
    return found
