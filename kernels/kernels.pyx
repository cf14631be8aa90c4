# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The spectral kernels, for one precision and one instruction set.

They take arrays and index arrays and trust their shapes: delta.spectral checks those.
"""

import numpy as np

from cython.parallel cimport prange, threadid
from libc.math cimport M_PI, NAN, fabs, isfinite, sqrt
from libc.stdint cimport int16_t, int32_t
from libc.string cimport memset
from vector cimport (
    LANES, REGISTERS, if_greater, load, magnitude, prefetch, real, root, splat, store, store_first,
    transpose, vec,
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
    CACHE_LINE = 64
    # Sums over segments restart this often, so that a long record keeps single precision.
    SUM_BLOCK = 256

# LANES complex numbers, real and imaginary parts apart.
cdef struct cvec:
    vec re
    vec im


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef class Scratch:
    """Zeroed working memory, a share for each thread, each starting on a cache line."""

    cdef unsigned char[::1] memory
    cdef unsigned char* start
    cdef Py_ssize_t share

    def __init__(self, int threads, Py_ssize_t nbytes):
        self.share = (nbytes + 127) // 64 * 64
        self.memory = np.zeros(threads * self.share + 64, np.uint8)
        self.start = &self.memory[(64 - <size_t>&self.memory[0] % 64) % 64]

    cdef inline void* of(self, int thread) noexcept nogil:
        return self.start + thread * self.share


include "fft.pxi"
include "moments.pxi"
include "stft.pxi"
include "quantities.pxi"
include "correlation.pxi"
include "cross.pxi"
include "phases.pxi"
include "bicoherence.pxi"
include "filter.pxi"
