# Means and standard deviations of samples, computed in double precision in every build.

ctypedef fused sample:
    short  # Cython 3.0 cannot dispatch on a constant array of int16_t.
    float
    double

cdef enum:
    # Independent partial sums let the compiler vectorise without reordering the arithmetic.
    PARTIALS = 16

# A Weight says what is summed: x, x squared, or x times its index.
cdef enum Weight:
    PLAIN
    SQUARED
    RAMP


cdef inline double weighted(double x, double i, Weight weight) noexcept nogil:
    return x * x if weight == SQUARED else x * i if weight == RAMP else x


cdef inline double sum_about(
    const sample* x, Py_ssize_t n, double origin, Weight weight
) noexcept nogil:
    """Return the sum of (x - origin), of its square, or of its product with the index."""
    cdef double partial[PARTIALS]
    cdef double total = 0
    cdef Py_ssize_t block, i, n_full = n // PARTIALS
    cdef int j
    for j in range(PARTIALS):
        partial[j] = 0
    for block in range(n_full):
        for j in range(PARTIALS):
            i = block * PARTIALS + j
            partial[j] += weighted(x[i] - origin, i, weight)
    for i in range(n_full * PARTIALS, n):
        total += weighted(x[i] - origin, i, weight)
    for j in range(PARTIALS // 4):
        total += (partial[j] + partial[j + 4]) + (partial[j + 8] + partial[j + 12])
    return total


cdef inline double mean_of(const sample* x, Py_ssize_t n) noexcept nogil:
    """Return the mean of x[:n], which is exact for a constant."""
    cdef int32_t counts = 0
    cdef Py_ssize_t i
    if sample is short:
        if n <= 2**16:  # Then the sum fits in 32 bits, and is exact.
            for i in range(n):
                counts += x[i]
            return counts / <double>n
    # Summing about the first sample makes a constant's mean exact, and its deviation zero.
    return x[0] + sum_about(x, n, x[0], PLAIN) / n


cdef inline double squares_about(const sample* x, Py_ssize_t n, double origin) noexcept nogil:
    """Return the sum of the squares of (x - origin)."""
    cdef int64_t total = 0, squares = 0, whole
    cdef int32_t count
    cdef Py_ssize_t i
    cdef double rest
    if sample is short:
        # Sums of integers are exact in any order, so the compiler vectorises them well.
        if n <= 2**28 and fabs(origin) <= 2**15:  # Then no term overflows.
            for i in range(n):
                count = x[i]
                total += count
                squares += count * count
            # Moving the sums to the nearest integer is exact too, so nothing is lost to cancelling.
            whole = <int64_t>round(origin)
            squares += whole * (n * whole - 2 * total)
            total -= n * whole
            rest = origin - whole
            return squares + rest * (n * rest - 2 * total)
    return sum_about(x, n, origin, SQUARED)


def moments(const sample[:, ::1] samples, double[::1] mean, double[::1] deviation):
    """Fill `mean` and `deviation` with each channel's mean and standard deviation."""
    cdef Py_ssize_t channel, n = samples.shape[1]
    with nogil:
        for channel in range(samples.shape[0]):
            mean[channel] = mean_of(&samples[channel, 0], n)
            deviation[channel] = sqrt(squares_about(&samples[channel, 0], n, mean[channel]) / n)


def block_means(const sample[:, ::1] samples, Py_ssize_t size, double[:, ::1] out):
    """Fill `out` (channel, block) with the means of blocks of `size`. The last may be shorter."""
    cdef Py_ssize_t channel, i, n = samples.shape[1]
    with nogil:
        for channel in range(samples.shape[0]):
            for i in range(out.shape[1]):
                out[channel, i] = mean_of(&samples[channel, i * size], min(size, n - i * size))
