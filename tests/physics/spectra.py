"""Spectra from SciPy as input for `delta.physics`, so that its tests need neither run nor store."""

import numpy as np
from scipy import signal

from delta.model.channels import Channels
from delta.model.segments import Segmenting
from delta.physics.averages import BlockSpectra, average_spectra
from delta.physics.segment_counts import SegmentRun

FS = 1e5
NFFT = 128
BIN_HZ = FS / NFFT
BINS = range(NFFT // 2 + 1)
CHUNK_SIZE = 4000
SPACING_M = 0.02
WINDOW = signal.get_window("hann", NFFT)
SEGMENTING = Segmenting.of(WINDOW, NFFT // 2, CHUNK_SIZE)


def column_of(n_channels):
    """Return channels "0", "1" and so on, each `SPACING_M` above the last."""
    names = [str(i) for i in range(n_channels)]
    return Channels.in_a_line(names, [2.0] * n_channels, list(SPACING_M * np.arange(n_channels)))


def noise(n_channels, n_chunks=1, seed=0):
    return np.random.default_rng(seed).standard_normal((n_channels, n_chunks * CHUNK_SIZE))


def sine(frequency_hz, n_chunks=1, phase=0.0):
    return np.sin(2 * np.pi * frequency_hz * np.arange(n_chunks * CHUNK_SIZE) / FS + phase)


def in_chunks(samples):
    return np.split(samples, samples.shape[1] // CHUNK_SIZE, axis=1)


def auto_power(samples):
    return signal.welch(samples, FS, nperseg=NFFT)[1]


def average_of(chunks, ref, cmp, parts=1):
    """Average the pairs `ref[i]`, `cmp[i]` over chunks of (channel, time) samples."""
    pairs = np.array(ref, np.int32), np.array(cmp, np.int32)
    spectra = (
        BlockSpectra(
            signal.csd(samples[pairs[0]], samples[pairs[1]], FS, nperseg=NFFT)[1].conj(),
            auto_power(samples),
            [SegmentRun(i * CHUNK_SIZE, SEGMENTING.count(samples.shape[1]))],
        )
        for i, samples in enumerate(chunks)
    )
    channels = column_of(len(chunks[0]))
    return average_spectra(
        spectra,
        channels,
        pairs,
        BINS,
        BIN_HZ,
        SEGMENTING,
        WINDOW,
        np.arange(len(ref)),
        max_parts=parts,
    )
