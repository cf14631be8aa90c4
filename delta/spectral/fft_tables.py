"""Tables for the Fourier transform in kernels/fft.pxi."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.spectral.builds import COMPLEX, REAL, Precision

# 2 comes last, so that a last 4 or 8 points are radix 4, or 4 and then 2, as the kernel assumes.
RADICES = (4, 13, 11, 7, 5, 3, 2)


class FftTables(NamedTuple):
    """The constants that the compiled FFT needs for one `nfft` and one precision.

    The transform's length is `nfft`, or a larger power of two where Bluestein's algorithm is
    used. Complex values are stored as real and imaginary parts in turn.

    Attributes
    ----------
    radices
        The radix of each stage. Their product is the length.
    twiddles
        exp(-2 pi i k / length), for each k below the length.
    scrambled
        The index at which the butterflies leave each frequency.
    position
        The index at which the whole transform leaves each of the `nfft` frequencies.
    chirp, chirp_filter
        Bluestein's chirp and the spectrum of its filter, or one zero each where they are unused.
    """

    radices: NDArray[np.int32]
    twiddles: NDArray[Any]
    scrambled: NDArray[np.int32]
    position: NDArray[np.int32]
    chirp: NDArray[Any]
    chirp_filter: NDArray[Any]


@lru_cache(maxsize=16)
def fft_tables(nfft: int, precision: Precision) -> FftTables:
    """Return the FFT's tables for any `nfft`. They are cached, so do not modify them."""

    def interleaved(values: NDArray[Any]) -> NDArray[Any]:
        return values.astype(COMPLEX[precision]).view(REAL[precision])

    length = nfft
    chirp = chirp_filter = np.zeros(1, complex)
    if np.prod(_factors(nfft)) != nfft:  # A large prime factor needs Bluestein's algorithm.
        length = 1 << (2 * nfft - 2).bit_length()
        n = np.arange(nfft)
        chirp = np.exp(-1j * np.pi * (n * n % (2 * nfft)) / nfft)
        wrapped = np.zeros(length, complex)
        wrapped[n] = wrapped[-n] = chirp.conj()
        chirp_filter = np.fft.fft(wrapped) / length

    radices = _factors(length)
    # Decimation in frequency leaves each bin at its digit-reversed index.
    scrambled = np.arange(length, dtype=np.int32).reshape(radices).transpose().ravel()
    return FftTables(
        radices=np.array(radices, np.int32),
        twiddles=interleaved(np.exp(-2j * np.pi * np.arange(length) / length)),
        scrambled=scrambled,
        position=scrambled if length == nfft else np.arange(nfft, dtype=np.int32),
        chirp=interleaved(chirp),
        chirp_filter=interleaved(chirp_filter),
    )


def _factors(n: int) -> list[int]:
    """Return the factors of `n` that are in `RADICES`, in that order."""
    factors = []
    for radix in RADICES:
        while n % radix == 0:
            factors.append(radix)
            n //= radix
    return factors
