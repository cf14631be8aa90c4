# cython: language_level=3
"""The detection of which builds of the kernels this CPU can run."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define HAS_AVX2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #define HAS_AVX512() (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
    #else
    #define HAS_AVX2() 0
    #define HAS_AVX512() 0
    #endif
    """
    bint HAS_AVX2()
    bint HAS_AVX512()


def instruction_sets():
    """Return the names of the instruction sets that this CPU has, fastest first."""
    return ("avx512",) * HAS_AVX512() + ("avx2",) * HAS_AVX2() + ("portable",)
