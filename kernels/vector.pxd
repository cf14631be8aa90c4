# Cython takes `real` and `vec` for scalars and emits plain operators; C gives them their meaning.
cdef extern from "vector.h" nogil:
    ctypedef double real
    ctypedef double vec
    enum: LANES
    enum: REGISTERS

    void prefetch(const void* address)
    vec splat(real x)
    vec load(const real* source)
    void store(real* target, vec x)
    void store_first(real* target, vec x, long count)
    vec if_greater(vec a, vec b, vec yes, vec no)
    vec magnitude(vec x)
    vec root(vec x)
    void transpose(vec* rows)
