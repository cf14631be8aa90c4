"""The cross-spectrum S from SciPy and Acoular, and a matrix product that bounds its speed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.signal
from numpy.typing import NDArray

# S takes a complex multiply-add for each pair, frequency and segment.
FLOPS_PER_TERM = 8
SGEMM_SIZE = 1024


def sgemm() -> tuple[Callable[[], object], float]:
    """Return a matrix product that runs at the machine's best rate, and its number of flops."""
    a, b, out = np.ones((3, SGEMM_SIZE, SGEMM_SIZE), np.float32)
    return partial(np.matmul, a, b, out=out), 2 * SGEMM_SIZE**3


def scipy_csd(samples: NDArray[Any], fs: float, nfft: int) -> dict[str, NDArray[Any]]:
    """Return the cross-power and cross-phase of all pairs from SciPy, each (pair, frequency)."""
    rows = [scipy.signal.csd(x, samples[i:], fs, nperseg=nfft)[1] for i, x in enumerate(samples)]
    S = np.concatenate(rows).conj()
    return {"cross_power": np.abs(S), "cross_phase": np.angle(S)}


def acoular_csm(samples: NDArray[Any], fs: float, nfft: int) -> NDArray[Any]:
    """Return Acoular's cross-spectral matrix, with shape (frequency, channel, channel).

    Acoular's Hann window is symmetric, and it does not detrend.
    """
    import acoular

    source = acoular.TimeSamples(data=np.ascontiguousarray(samples.T), sample_freq=fs)
    spectra = acoular.PowerSpectra(
        source=source,
        block_size=nfft,
        window="Hanning",
        overlap="50%",
        precision="complex64",
        cached=False,
    )
    return np.asarray(spectra.csm)


def coherence_from_csm(csm: NDArray[Any]) -> NDArray[Any]:
    """Return the coherence of all pairs, as (pair, frequency), from a cross-spectral matrix."""
    ref, cmp = np.triu_indices(csm.shape[1])
    amplitude = np.sqrt(np.einsum("fii->fi", csm).real)
    return np.transpose(np.abs(csm[:, ref, cmp]) / (amplitude[:, ref] * amplitude[:, cmp]))
