# The squared bicoherence b2 of pairs, which delta/spectral/bispectrum.py defines.
#
# Each bin's amplitude and scale cancel in it, so it is computed from the coefficients alone.

cdef enum:
    TRIADS = 4  # This many values of f2 are computed at once, and share the loads of f1.


# These are a pair's coefficients with a row for each segment, so a vector can start at any bin.
cdef struct PairRows:
    Py_ssize_t n_segments
    Py_ssize_t stride
    real* x_re
    real* x_im
    real* x_power
    real* y_re
    real* y_im


cdef inline void fill_rows(
    const cvec* x, const cvec* y, Py_ssize_t n_blocks, const PairRows* rows
) noexcept nogil:
    """Copy a pair's coefficients into `rows`, with the power of x."""
    cdef Py_ssize_t block, segment, at
    for block in range(n_blocks):
        for segment in range(rows.n_segments):
            at = segment * rows.stride + block * LANES
            store(rows.x_re + at, x.re)
            store(rows.x_im + at, x.im)
            store(rows.x_power + at, x.re * x.re + x.im * x.im)
            store(rows.y_re + at, y.re)
            store(rows.y_im + at, y.im)
            x, y = x + 1, y + 1


cdef inline void sum_triads(
    const PairRows* rows, Py_ssize_t f1, Py_ssize_t f2, vec* b2
) noexcept nogil:
    """Compute b2 for a vector of bins from f1, against each of TRIADS bins from f2.

    Y has unit power in every bin, so it does not appear in the denominator.
    """
    cdef vec re[TRIADS]
    cdef vec im[TRIADS]
    cdef vec power[TRIADS]
    cdef vec x_re, x_im, x_power, xx_re, xx_im, y_re, y_im
    cdef Py_ssize_t segment, at
    cdef int i
    for i in range(TRIADS):
        re[i], im[i], power[i] = splat(0), splat(0), splat(0)
    for segment in range(rows.n_segments):
        at = segment * rows.stride
        x_re, x_im = load(rows.x_re + at + f1), load(rows.x_im + at + f1)
        at += f2
        for i in range(TRIADS):
            xx_re = x_re * splat(rows.x_re[at + i]) - x_im * splat(rows.x_im[at + i])
            xx_im = x_re * splat(rows.x_im[at + i]) + x_im * splat(rows.x_re[at + i])
            y_re, y_im = load(rows.y_re + at + f1 + i), load(rows.y_im + at + f1 + i)
            re[i] = re[i] + xx_re * y_re + xx_im * y_im
            im[i] = im[i] + xx_im * y_re - xx_re * y_im
    # The denominator has its own loop, so that the sums above fit in sixteen registers.
    for segment in range(rows.n_segments):
        at = segment * rows.stride
        x_power = load(rows.x_power + at + f1)
        for i in range(TRIADS):
            power[i] += x_power * splat(rows.x_power[at + f2 + i])
    for i in range(TRIADS):
        b2[i] = (re[i] * re[i] + im[i] * im[i]) / power[i]
        b2[i] = if_greater(b2[i], splat(1), splat(1), b2[i])  # Rounding can exceed 1.


cdef inline void mirror(real* square, Py_ssize_t count, Py_ssize_t max_sum) noexcept nogil:
    """Copy a square matrix from above its diagonal to below it, up to row + column = max_sum."""
    cdef vec tile[LANES]
    cdef Py_ssize_t n_tiles = count // LANES, row, column, lane
    for row in range(n_tiles):
        for column in range(min(row, max_sum // LANES - row + 1)):
            for lane in range(LANES):
                tile[lane] = load(square + (column * LANES + lane) * count + row * LANES)
            transpose(tile)
            for lane in range(LANES):
                store(square + (row * LANES + lane) * count + column * LANES, tile[lane])
    # The tiles on the diagonal were computed whole. This leaves the rows beyond the last tile.
    for row in range(n_tiles * LANES, count):
        for column in range(min(row, max_sum - row + 1)):
            square[row * count + column] = square[column * count + row]


cdef void fill_square(
    const PairRows* rows, const real* y_amplitude, Py_ssize_t first, Py_ssize_t count,
    Py_ssize_t top, real* square,
) noexcept nogil:
    """Fill `square` with b2 for `count` bins from `first`, or NaN where f1 + f2 exceeds `top`.

    The result is symmetric, so half of it is computed and then mirrored.
    """
    cdef vec b2[TRIADS]
    cdef Py_ssize_t block, group, i, f1, f2, stop = first + count
    for i in range(count * count):
        square[i] = NAN
    for block in range(ceil_div(count, LANES)):
        f1 = first + block * LANES
        for group in range(ceil_div(min(f1 + LANES, stop, top - f1 + 1) - first, TRIADS)):
            sum_triads(rows, f1, first + group * TRIADS, b2)
            for i in range(TRIADS):
                f2 = first + group * TRIADS + i
                if f2 < stop and f1 + f2 <= top:
                    store_first(
                        square + (f2 - first) * count + f1 - first,
                        if_greater(load(y_amplitude + f1 + f2), splat(0), b2[i], splat(NAN)),
                        min(stop, top - f2 + 1) - f1,
                    )
    mirror(square, count, top - 2 * first)


cdef void sum_square(
    const real* square, Py_ssize_t first, Py_ssize_t count, Py_ssize_t top, real* sums
) noexcept nogil:
    """Fill `sums` with the mean of b2 over f1 >= f2 > 0, for each f1 + f2 from the lowest up."""
    cdef Py_ssize_t lowest = max(first, 1), last = first + count - 1, f1, f2, f
    cdef const real* row
    top = min(top, 2 * last)
    memset(sums, 0, (top - 2 * lowest + 1) * sizeof(real))
    for f2 in range(lowest, top // 2 + 1):
        row = square + (f2 - first) * count
        for f1 in range(f2, min(last, top - f2) + 1):
            sums[f1 + f2 - 2 * lowest] += row[f1 - first]
    for f in range(2 * lowest, top + 1):
        sums[f - 2 * lowest] /= f // 2 - max(lowest, f - last) + 1


def bicoherence(
    const real[:, :, :, :, ::1] coefficients,
    const real[:, ::1] amplitude,
    const int32_t[::1] ref,
    const int32_t[::1] cmp,
    Py_ssize_t first,
    Py_ssize_t count,
    Py_ssize_t top,
    real[:, :, ::1] squares,
    real[:, ::1] sums,
    int threads,
):
    """Fill `squares` (pair, f1, f2) and `sums` (pair, f1 + f2), either of which may be None.

    f1 and f2 run over `count` bins from `first`. The spectra must hold all bins from 0 to `top`.
    """
    cdef Py_ssize_t n_blocks = coefficients.shape[1], n_segments = coefficients.shape[2], pair
    # The stride is an odd multiple, since rows a power of two apart evict each other from cache.
    cdef Py_ssize_t stride = (ceil_div(n_blocks * LANES, MAX_LANES) + 2 | 1) * MAX_LANES
    cdef Py_ssize_t size = n_segments * stride
    cdef bint has_squares = squares is not None, has_sums = sums is not None
    cdef Scratch memory = Scratch(
        threads, (5 * size + (0 if has_squares else count * count)) * sizeof(real)
    )
    cdef PairRows rows
    cdef real* base
    cdef real* square
    for pair in prange(ref.shape[0], nogil=True, num_threads=threads, schedule="dynamic"):
        base = <real*>memory.for_thread(threadid())
        rows = PairRows(
            n_segments, stride, base, base + size, base + 2 * size, base + 3 * size, base + 4 * size
        )
        square = &squares[pair, 0, 0] if has_squares else base + 5 * size
        fill_rows(
            <const cvec*>&coefficients[ref[pair], 0, 0, 0, 0],
            <const cvec*>&coefficients[cmp[pair], 0, 0, 0, 0],
            n_blocks, &rows,
        )
        fill_square(&rows, &amplitude[cmp[pair], 0], first, count, top, square)
        if has_sums:
            sum_square(square, first, count, top, &sums[pair, 0])
