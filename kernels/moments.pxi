# Means and standard deviations of samples, computed in double precision in every build.

ctypedef fused sample:
    short  # Cython 3.0 cannot dispatch on a constant array of int16_t.
    float
    double

cdef enum:
    PARTIALS = 4  # This many vectors of partial sums keep the CPU's adders busy.
    # The products of this many 16-bit samples with bytes add up to under 2**31.
    INTEGER_RUN = 256

cdef double FIRST_INDICES[8]
FIRST_INDICES[:] = range(8)

# A Weight says what is summed: x, x squared, or x times its index.
cdef enum Weight:
    PLAIN
    SQUARED
    RAMP


cdef inline double sum_about(
    const sample* x, Py_ssize_t n, double origin, Weight weight
) noexcept nogil:
    """Return the sum of (x - origin), of its square, or of its product with the index."""
    cdef wide_vec partial[PARTIALS]
    cdef wide_vec value, index = load_wide(&FIRST_INDICES[0])
    cdef double total = 0, rest
    cdef Py_ssize_t block, i, n_full = n // (PARTIALS * WIDE_LANES)
    cdef int j
    for j in range(PARTIALS):
        partial[j] = splat_wide(0)
    for block in range(n_full):
        for j in range(PARTIALS):
            value = load_wide(x + (block * PARTIALS + j) * WIDE_LANES) - splat_wide(origin)
            if weight == SQUARED:
                value *= value
            elif weight == RAMP:
                value *= index
                index += splat_wide(WIDE_LANES)
            partial[j] += value
    for i in range(n_full * PARTIALS * WIDE_LANES, n):
        rest = x[i] - origin
        total += rest * rest if weight == SQUARED else rest * i if weight == RAMP else rest
    return total + sum_lanes((partial[0] + partial[1]) + (partial[2] + partial[3]))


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


cdef inline void add_integer_sums(
    const short* x, int n, int64_t* total, int64_t* squares
) noexcept nogil:
    """Add up to INTEGER_RUN samples to `total`, and their squares to `squares`, exactly.

    A square is taken in two parts, because CPUs add up products of 16 bits only in 32.
    """
    cdef int32_t plain = 0, by_high_byte = 0, by_low_byte = 0
    cdef int i
    for i in range(n):
        plain += x[i]
        by_high_byte += x[i] * <int16_t>(x[i] >> 8)
        by_low_byte += x[i] * <int16_t>(x[i] & 255)
    total[0] += plain
    squares[0] += 256 * <int64_t>by_high_byte + by_low_byte


cdef inline double squares_about(const sample* x, Py_ssize_t n, double origin) noexcept nogil:
    """Return the sum of the squares of (x - origin)."""
    cdef int64_t total = 0, squares = 0, whole
    cdef Py_ssize_t run
    cdef double rest
    if sample is short:
        # Sums of integers are exact in any order, so the compiler vectorises them well.
        if n <= 2**28 and fabs(origin) <= 2**15:  # Then no term overflows.
            for run in range(n // INTEGER_RUN):
                add_integer_sums(x + run * INTEGER_RUN, INTEGER_RUN, &total, &squares)
            add_integer_sums(x + n - n % INTEGER_RUN, n % INTEGER_RUN, &total, &squares)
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


def extremes(const short[:, ::1] samples, short[:, ::1] values, int64_t[:, ::1] counts):
    """Fill `values` (2, channel) with the lowest and highest sample, and `counts` with how many."""
    cdef Py_ssize_t channel, run, i, n = samples.shape[1]
    cdef const short* x
    cdef short lowest, highest, n_lowest, n_highest
    with nogil:
        for channel in range(samples.shape[0]):
            x = &samples[channel, 0]
            lowest = highest = x[0]
            for i in range(n):
                lowest = min(lowest, x[i])
                highest = max(highest, x[i])
            values[0, channel], values[1, channel] = lowest, highest
            counts[0, channel] = counts[1, channel] = 0
            # Counters of the samples' own size vectorise best, and last for such a run.
            for run in range(ceil_div(n, 2**14)):
                n_lowest = n_highest = 0
                for i in range(run * 2**14, min((run + 1) * 2**14, n)):
                    n_lowest += x[i] == lowest
                    n_highest += x[i] == highest
                counts[0, channel] += n_lowest
                counts[1, channel] += n_highest


def block_means(const sample[:, ::1] samples, Py_ssize_t size, double[:, ::1] out):
    """Fill `out` (channel, block) with the means of blocks of `size`. The last may be shorter."""
    cdef Py_ssize_t channel, i, n = samples.shape[1]
    with nogil:
        for channel in range(samples.shape[0]):
            for i in range(out.shape[1]):
                out[channel, i] = mean_of(&samples[channel, i * size], min(size, n - i * size))
