# cython: language_level=3
# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The compiled spectral kernels, built once for each precision and instruction set.

They do not check the shapes of their arrays or the range of their indices: delta.spectral does.

A `vec` is one SIMD register, which holds LANES values of type `real`, one in each "lane". A "block"
of a spectrum is LANES consecutive frequency bins. Spectra are `coefficients` with shape (channel,
block, segment, real or imaginary, lane), times an `amplitude` for each bin and a `scale` for each
channel, as delta/spectral/spectra.py describes. docs/maths.md defines the quantities.
"""

import numpy as np

from cython.parallel cimport prange, threadid
from libc.math cimport M_PI, NAN, fabs, isfinite, round, sqrt
from libc.stdint cimport int16_t, int32_t, int64_t
from libc.string cimport memset
from vector cimport (
    LANES, REGISTERS, WIDE_LANES, absolute, if_greater, larger, load, load_wide, prefetch, real,
    smaller, splat, splat_wide, square_root, store, store_first, sum_lanes, transpose, vec,
    wide_vec,
)

cdef extern from *:
    """
    #ifdef _OPENMP
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #endif
    """
    bint HAS_OPENMP

lanes = LANES
openmp = HAS_OPENMP

cdef enum:
    MAX_LANES = 16
    CACHE_LINE = 64  # bytes
    # Sums over segments restart this often, so that a long record keeps its accuracy.
    SUM_BLOCK = 256

# A cvec is LANES complex numbers, with their real and imaginary parts in separate vectors.
cdef struct cvec:
    vec re
    vec im


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef class Scratch:
    """Zeroed working memory with `nbytes` for each thread, each part starting on a cache line."""

    cdef unsigned char[::1] memory
    cdef unsigned char* start
    cdef Py_ssize_t thread_bytes

    def __init__(self, int threads, Py_ssize_t nbytes):
        self.thread_bytes = (nbytes + 127) // 64 * 64
        self.memory = np.zeros(threads * self.thread_bytes + 64, np.uint8)
        self.start = &self.memory[(64 - <size_t>&self.memory[0] % 64) % 64]

    cdef inline void* for_thread(self, int thread) noexcept nogil:
        """Return the start of one thread's part."""
        return self.start + thread * self.thread_bytes


include "fft.pxi"
include "moments.pxi"
include "stft.pxi"
include "quantities.pxi"
include "correlation.pxi"
include "cross.pxi"
include "phases.pxi"
include "bicoherence.pxi"
include "filter.pxi"
include "bursts.pxi"
