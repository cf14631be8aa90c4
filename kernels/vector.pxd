# The declarations of vector.h. Cython is told that `real` and `vec` are doubles, so it emits plain
# operators, which the C compiler then applies to their true types.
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
    vec absolute(vec x)
    vec square_root(vec x)
    void transpose(vec* rows)
