# The squared bicoherence of pairs. Each bin's scale cancels in it, so the coefficients serve.

cdef enum:
    TRIADS = 4  # values of f2 at once, which share the loads of f1


# A pair's coefficients by segment and then by bin, so that a vector can start at any bin.
cdef struct Rows:
    Py_ssize_t n_segments
    Py_ssize_t stride
    real* x_re
    real* x_im
    real* x_power
    real* y_re
    real* y_im


cdef inline void lay_out(
    const cvec* x, const cvec* y, Py_ssize_t n_blocks, const Rows* rows
) noexcept nogil:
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


cdef inline void triads(const Rows* rows, Py_ssize_t f1, Py_ssize_t f2, vec* found) noexcept nogil:
    """A vector of f1 against TRIADS values of f2. Y has unit power in every bin."""
    cdef vec re[TRIADS]
    cdef vec im[TRIADS]
    cdef vec power[TRIADS]
    cdef vec x_re, x_im, x_power, both_re, both_im, y_re, y_im
    cdef Py_ssize_t segment, at
    cdef int i
    for i in range(TRIADS):
        re[i], im[i], power[i] = splat(0), splat(0), splat(0)
    for segment in range(rows.n_segments):
        at = segment * rows.stride
        x_re, x_im = load(rows.x_re + at + f1), load(rows.x_im + at + f1)
        at += f2
        for i in range(TRIADS):
            both_re = x_re * splat(rows.x_re[at + i]) - x_im * splat(rows.x_im[at + i])
            both_im = x_re * splat(rows.x_im[at + i]) + x_im * splat(rows.x_re[at + i])
            y_re, y_im = load(rows.y_re + at + f1 + i), load(rows.y_im + at + f1 + i)
            re[i] = re[i] + both_re * y_re + both_im * y_im
            im[i] = im[i] + both_im * y_re - both_re * y_im
    # In a loop of its own, so that the sums above fit in sixteen registers.
    for segment in range(rows.n_segments):
        at = segment * rows.stride
        x_power = load(rows.x_power + at + f1)
        for i in range(TRIADS):
            power[i] += x_power * splat(rows.x_power[at + f2 + i])
    for i in range(TRIADS):
        found[i] = (re[i] * re[i] + im[i] * im[i]) / power[i]
        found[i] = if_greater(found[i], splat(1), splat(1), found[i])  # rounding can pass 1


cdef inline void mirror(real* square, Py_ssize_t count, Py_ssize_t reach) noexcept nogil:
    """From above the diagonal to below it, as far as row + column = reach."""
    cdef vec tile[LANES]
    cdef Py_ssize_t n_tiles = count // LANES, row, column, lane
    for row in range(n_tiles):
        for column in range(min(row, reach // LANES - row + 1)):
            for lane in range(LANES):
                tile[lane] = load(square + (column * LANES + lane) * count + row * LANES)
            transpose(tile)
            for lane in range(LANES):
                store(square + (row * LANES + lane) * count + column * LANES, tile[lane])
    # The tiles on the diagonal were worked out whole. This leaves the rows beyond the last tile.
    for row in range(n_tiles * LANES, count):
        for column in range(min(row, reach - row + 1)):
            square[row * count + column] = square[column * count + row]


cdef void fill_square(
    const Rows* rows, const real* y_amplitude, Py_ssize_t first, Py_ssize_t count, Py_ssize_t top,
    real* square,
) noexcept nogil:
    """It is symmetric, so half is worked out. Where f1 + f2 exceeds `top` it is NaN."""
    cdef vec found[TRIADS]
    cdef Py_ssize_t block, group, i, f1, f2, stop = first + count
    for i in range(count * count):
        square[i] = NAN
    for block in range(ceil_div(count, LANES)):
        f1 = first + block * LANES
        for group in range(ceil_div(min(f1 + LANES, stop, top - f1 + 1) - first, TRIADS)):
            triads(rows, f1, first + group * TRIADS, found)
            for i in range(TRIADS):
                f2 = first + group * TRIADS + i
                if f2 < stop and f1 + f2 <= top:
                    store_first(
                        square + (f2 - first) * count + f1 - first,
                        if_greater(load(y_amplitude + f1 + f2), splat(0), found[i], splat(NAN)),
                        min(stop, top - f2 + 1) - f1,
                    )
    mirror(square, count, top - 2 * first)


cdef void sum_square(
    const real* square, Py_ssize_t first, Py_ssize_t count, Py_ssize_t top, real* sums
) noexcept nogil:
    """For each f1 + f2 from the least on, the mean over f1 >= f2 > 0."""
    cdef Py_ssize_t least = max(first, 1), last = first + count - 1, f1, f2, f
    cdef const real* row
    top = min(top, 2 * last)
    memset(sums, 0, (top - 2 * least + 1) * sizeof(real))
    for f2 in range(least, top // 2 + 1):
        row = square + (f2 - first) * count
        for f1 in range(f2, min(last, top - f2) + 1):
            sums[f1 + f2 - 2 * least] += row[f1 - first]
    for f in range(2 * least, top + 1):
        sums[f - 2 * least] /= f // 2 - max(least, f - last) + 1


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
    """For `count` bins from `first`, of spectra from bin 0 to `top`. Either result may be None."""
    cdef Py_ssize_t n_blocks = coefficients.shape[1], n_segments = coefficients.shape[2], pair
    # An odd multiple, since rows a power of two apart would evict each other from cache.
    cdef Py_ssize_t stride = (ceil_div(n_blocks * LANES, MAX_LANES) + 2 | 1) * MAX_LANES
    cdef Py_ssize_t size = n_segments * stride
    cdef bint has_squares = squares is not None, has_sums = sums is not None
    cdef Scratch memory = Scratch(
        threads, (5 * size + (0 if has_squares else count * count)) * sizeof(real)
    )
    cdef Rows rows
    cdef real* own
    cdef real* square
    for pair in prange(ref.shape[0], nogil=True, num_threads=threads, schedule="dynamic"):
        own = <real*>memory.of(threadid())
        rows = Rows(
            n_segments, stride, own, own + size, own + 2 * size, own + 3 * size, own + 4 * size
        )
        square = &squares[pair, 0, 0] if has_squares else own + 5 * size
        lay_out(
            <const cvec*>&coefficients[ref[pair], 0, 0, 0, 0],
            <const cvec*>&coefficients[cmp[pair], 0, 0, 0, 0],
            n_blocks, &rows,
        )
        fill_square(&rows, &amplitude[cmp[pair], 0], first, count, top, square)
        if has_sums:
            sum_square(square, first, count, top, &sums[pair, 0])
