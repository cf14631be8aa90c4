"""The shot of the soak test, a second version of it, and its undisturbed run."""

import numpy as np

from tests.support.gate import GATE_ANALYSIS
from tests.support.oracle import mixed_noise
from tests.support.records import FS, check_noise_run, stored_run
from tests.support.soak.plan import N_CHUNKS

CHUNK_SIZE = 1000
ROWS = {"": range(5), "A": range(3), "B": range(3, 5)}  # These are each sender's channels.
SAMPLES = mixed_noise(5, N_CHUNKS * CHUNK_SIZE).astype(np.float32)
# It has the same first and last chunk, so that only a look at every chunk tells the two apart.
OTHER_VERSION = SAMPLES.copy()
OTHER_VERSION[:, CHUNK_SIZE:-CHUNK_SIZE] *= 3


def columns(chunk):
    return slice(chunk * CHUNK_SIZE, (chunk + 1) * CHUNK_SIZE)


def analysis_settings(has_filter):
    filters = [{"kind": "bandpass", "band_hz": [5000, 20000], "order": 2}]
    return {
        "stft": {"nfft": 64},
        "analysis": ["coherence", GATE_ANALYSIS],
        "preprocess": filters if has_filter else [],
    }


def file_source(path):
    return {"kind": "array", "path": path, "fs": FS, "chunk_size": CHUNK_SIZE}


def undisturbed_run(folder, has_filter):
    """Analyse the shot in this process, and return the run. Without a filter, SciPy checks it."""
    folder.mkdir()
    np.save(folder / "shot.npy", SAMPLES)
    run = stored_run(folder, file_source(folder / "shot.npy"), **analysis_settings(has_filter))
    if not has_filter:
        check_noise_run(run, SAMPLES)
    return run
