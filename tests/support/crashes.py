"""Arrays of channels with planted sawteeth, ELMs and other features, for the search for events."""

import numpy as np

from tests.support.records import array_source, stored_run

AXIS_R, ELONGATION = 1.8, 1.7
INVERSION, PEDESTAL = 0.274, 0.355  # These are minor radii, in m.
LOW_FIELD_SIDE = np.linspace(2.04, 2.2, 8)


class View:
    """Channels at each R and z that see a level of 1 with noise, to which features are added."""

    def __init__(self, R=LOW_FIELD_SIDE, z=(0.0,), fs=1e5, length_s=0.04, noise=0.005, seed=0):
        self.R, self.z = (each.ravel() for each in np.meshgrid(R, z))
        self.r = np.hypot(self.R - AXIS_R, self.z / ELONGATION)
        self.fs = fs
        self.t = np.arange(round(length_s * fs)) / fs
        self.samples = np.random.default_rng(seed).normal(1, noise, (len(self.R), len(self.t)))

    def add(self, pattern, waveform):
        self.samples += np.outer(np.broadcast_to(pattern, self.R.shape), waveform)
        return self

    def crash(self, pattern, time_s, length_s=1e-4, recovery_s=5e-3):
        since = self.t - time_s
        recovery = np.exp(-(since - length_s).clip(0) / recovery_s)
        return self.add(pattern, (since / length_s).clip(0, 1) * recovery)

    def sawtooth(self, time_s, size=0.1, inversion=INVERSION):
        x = (self.r - inversion) / 0.02
        return self.crash(size * np.tanh(x) * np.exp(-((x.clip(0) / 2) ** 2)), time_s, 1e-4, 0.02)

    def elm(self, time_s, size=0.2, **shape):
        return self.crash(-size * ((self.r - PEDESTAL) / 0.035).clip(0, 1), time_s, **shape)

    def mode(self, hz, amplitude, width=0.02):
        """Add a tearing mode between the inversion and the pedestal. `hz` may vary with time."""
        phase = 2 * np.pi * np.cumsum(np.broadcast_to(hz, self.t.shape)) / self.fs
        x = (self.r - 0.318) / width
        pattern = amplitude * x * np.exp(0.5 - x**2 / 2)
        angle = 2 * np.arctan2(self.z / ELONGATION, self.R - AXIS_R)
        self.add(pattern * np.cos(angle), np.cos(phase))
        return self.add(pattern * np.sin(angle), np.sin(phase))

    def run(self, folder, chunk_size=1000, *, positions=True, source=None, **settings):
        """Store the samples as a run, whose signal is relative to its mean."""
        arrays = {"R": self.R, "z": self.z} if positions else {}
        keys = array_source(folder, self.samples.astype(np.float32), chunk_size, self.fs, **arrays)
        keys |= {"normalise": "chunk"} | (source or {})
        analysis = [{"kind": "auto_power"}]
        return stored_run(folder, keys, stft={"nfft": 16}, analysis=analysis, **settings)
