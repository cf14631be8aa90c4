"""Tiny runs with a planted mode and crash, stored with their modes and events."""

from contextlib import closing

import numpy as np

from delta.results.derive import derive_documents
from delta.storage import store_at
from tests.support.records import FS, array_source, stored_run

CHUNK = 2000
N_CHUNKS = 6
CRASH_S = 0.07
SETTINGS = {"stft": {"nfft": 128}, "analysis": ["auto_power"]}


def planted_samples(mode_hz=None, has_crash=False):
    """Return four channels of noise, with a travelling wave and a fall at `CRASH_S` if asked."""
    time = np.arange(N_CHUNKS * CHUNK) / FS
    samples = 10 + 0.05 * np.random.default_rng(1).normal(size=(4, len(time)))
    if mode_hz:
        samples += 0.2 * np.sin(2 * np.pi * mode_hz * time + np.arange(4)[:, None])
    if has_crash:
        samples -= 2 * (time >= CRASH_S) * np.exp(-abs(time - CRASH_S) / 0.02)
    return samples.astype(np.float32)


def planted_source(folder, mode_hz=None, has_crash=False):
    return array_source(folder, planted_samples(mode_hz, has_crash), CHUNK)


def planted_run(folder, run_id="run", mode_hz=None, has_crash=False, detect=True, **settings):
    """Store such a run as a processor would, and return it."""
    source = planted_source(folder, mode_hz, has_crash)
    run = stored_run(folder, source, run_id, **SETTINGS | settings)
    derive(settings.get("storage", {}).get("uri") or folder / "runs", run_id, detect)
    return run


def derive(where, run_id="run", detect=True):
    with closing(store_at(where)) as store:
        return derive_documents(store, run_id, should_detect=detect)
