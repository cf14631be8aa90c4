"""Zero-phase IIR filters, which do what SciPy's `sosfiltfilt` does with a compiled kernel."""

from dataclasses import dataclass
from math import ceil, log

import numpy as np

from delta.spectral.builds import kernels
from delta.spectral.signal import Floats, Signal
from delta.spectral.stft import kernel_samples, moments

# The transient from a margin's far end decays to this fraction before it reaches the chunk. The
# promised accuracy is 1e-3, which then holds beside an out-of-band signal 1,000 times as strong.
TRANSIENT_DECAY = 1e-6


@dataclass(frozen=True, eq=False)
class Filter:
    """A step that filters each channel forwards and then backwards, and may decimate it.

    The two passes shift no phase, and multiply the amplitude by abs(H(f))².

    Attributes
    ----------
    sos
        The second-order sections of H as SciPy gives them, with shape (section, 6).
    decimation
        One filtered sample in this many is kept, from the chunk's first sample on.
    """

    sos: Floats
    decimation: int = 1

    @property
    def slowest_pole(self) -> float:
        """The largest modulus of any pole, which is below 1 for a stable filter."""
        return float(max(np.abs(np.roots(section[3:])).max() for section in self.sos))

    @property
    def padding(self) -> int:
        """The number of samples by which each end is extended, as `sosfiltfilt` chooses it."""
        n_first_order = min((self.sos[:, 2] == 0).sum(), (self.sos[:, 5] == 0).sum())
        return 3 * int(2 * len(self.sos) + 1 - n_first_order)

    @property
    def margin(self) -> int:
        """The number of input samples needed on each side of a chunk for the transient to decay."""
        return self.padding + ceil(log(TRANSIENT_DECAY) / log(max(self.slowest_pole, 0.5)))

    def response(self, cycles_per_sample: Floats) -> Floats:
        """Return the amplitude gain of both passes together, at frequencies given as f / fs."""
        delays = np.exp(-2j * np.pi * np.arange(3)[:, None] * cycles_per_sample)
        one_way = np.prod((self.sos[:, :3] @ delays) / (self.sos[:, 3:] @ delays), axis=0)
        return np.asarray(np.abs(one_way) ** 2)

    def __call__(self, signal: Signal, keep: int, threads: int = 1) -> Signal:
        """Return the filtered signal, keeping up to `keep` output samples of margin."""
        step = self.decimation
        core = signal.core
        kept = signal.reach(keep * step)
        n_before = (core.start - kept.start) // step
        first = core.start - n_before * step
        samples = kernel_samples(signal.samples)
        dtype = np.result_type(samples.dtype, np.float32)
        out = np.empty((len(samples), len(range(first, kept.stop, step))), dtype)

        b, a = np.hsplit(self.sos, 2)
        # Each row is a1, a2, c1 and c2 of a Section in kernels/filter.pxi.
        sections = np.hstack([a[:, 1:], b[:, 1:] / b[:, :1] - a[:, 1:]])
        # Filtering about a rough mean keeps the digits of a small fluctuation on a large level.
        centre = moments(samples[:, core.start : core.stop : ceil(len(core) / 64)])[0]
        padding = min(self.padding, samples.shape[1] - 1)
        kernels("double").filter_both_ways(
            samples, centre, sections, np.prod(b[:, 0]) ** 2, padding, first, step, out, threads
        )
        with np.errstate(invalid="ignore"):
            origin = (signal.origin - centre) * self.response(np.zeros(1))
        new_core = range(n_before, n_before + ceil(len(core) / step))
        return Signal(out, origin, signal.gain, new_core, signal.offset // step)
