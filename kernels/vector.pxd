# The declarations of vector.h. Cython is told that `real` and the vectors are doubles, so it emits
# plain operators, which the C compiler then applies to their true types.
cdef extern from "vector.h" nogil:
    ctypedef double real
    ctypedef double vec
    ctypedef double wide_vec
    enum: LANES
    enum: WIDE_LANES
    enum: REGISTERS

    void prefetch(const void* address)
    vec splat(real x)
    vec load(const real* source)
    void store(real* target, vec x)
    void store_first(real* target, vec x, long count)
    vec if_greater(vec a, vec b, vec yes, vec no)
    vec smaller(vec a, vec b)
    vec larger(vec a, vec b)
    vec absolute(vec x)
    vec square_root(vec x)
    void transpose(vec* rows)
    wide_vec load_wide(const void* source)
    wide_vec splat_wide(double x)
    double sum_lanes(wide_vec x)
