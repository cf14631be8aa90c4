"""Zero-phase filters: SciPy's `sosfiltfilt`, on a compiled kernel."""

from dataclasses import dataclass
from math import ceil, log

import numpy as np

from delta.spectral.builds import kernels
from delta.spectral.signal import Floats, Signal
from delta.spectral.stft import kernel_samples, moments

# What is left of a margin's far end once it has rung as far as the chunk. The promise is 1e-3, and
# this keeps it beside a signal outside the band that is 1,000 times as strong.
FORGOTTEN = 1e-6


@dataclass(frozen=True, eq=False)
class Filter:
    sos: Floats  # SciPy's second-order sections
    decimation: int = 1

    @property
    def slowest_pole(self) -> float:
        return float(max(np.abs(np.roots(section[3:])).max() for section in self.sos))

    @property
    def padding(self) -> int:
        """At a recording's ends: SciPy's choice."""
        n_first_order = min((self.sos[:, 2] == 0).sum(), (self.sos[:, 5] == 0).sum())
        return 3 * int(2 * len(self.sos) + 1 - n_first_order)

    @property
    def margin(self) -> int:
        return self.padding + ceil(log(FORGOTTEN) / log(max(self.slowest_pole, 0.5)))

    def response(self, cycles_per_sample: Floats) -> Floats:
        """On the amplitude, of both passes."""
        delays = np.exp(-2j * np.pi * np.arange(3)[:, None] * cycles_per_sample)
        one_way = np.prod((self.sos[:, :3] @ delays) / (self.sos[:, 3:] @ delays), axis=0)
        return np.asarray(np.abs(one_way) ** 2)

    def __call__(self, signal: Signal, keep: int, threads: int = 1) -> Signal:
        """`keep` is the margin that later steps need, in the samples that come out."""
        step, core, kept = self.decimation, signal.core, signal.reach(keep * self.decimation)
        n_before = (core.start - kept.start) // step
        first = core.start - n_before * step
        samples = kernel_samples(signal.samples)
        dtype = np.result_type(samples.dtype, np.float32)
        out = np.empty((len(samples), len(range(first, kept.stop, step))), dtype)

        b, a = self.sos[:, :3], self.sos[:, 3:]
        sections = np.hstack([a[:, 1:], b[:, 1:] / b[:, :1] - a[:, 1:]])
        centre = moments(samples[:, core.start : core.stop : ceil(len(core) / 64)])[0]
        padding = min(self.padding, samples.shape[1] - 1)
        kernels("double").filter_both_ways(
            samples, centre, sections, np.prod(b[:, 0]) ** 2, padding, first, step, out, threads
        )
        with np.errstate(invalid="ignore"):
            origin = (signal.origin - centre) * self.response(np.zeros(1))
        new_core = range(n_before, n_before + ceil(len(core) / step))
        return Signal(out, origin, signal.gain, new_core, signal.offset // step)
