"""Which of the kernels' builds this processor can run."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define HAS_AVX2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #else
    #define HAS_AVX2() 0
    #endif
    """
    bint HAS_AVX2()


def instruction_sets():
    """The usable builds, fastest first."""
    return ("avx2", "portable") if HAS_AVX2() else ("portable",)
