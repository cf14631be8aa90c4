# A zero-phase IIR filter: second-order sections run forwards and then backwards.
#
# Each lane holds one channel.

ctypedef fused filtered:
    float
    double

cdef enum:
    MAX_SECTIONS = 6  # One sweep runs at most this many, so that their states stay in registers.
    BLOCK_SAMPLES = 64  # This many samples of each channel are transposed at once.

# A section is in direct form II: w = x - a1 w1 - a2 w2, and y = x + c1 w1 + c2 w2.
# Here w1 and w2 are the last two values of w, and c = b / b0 - a. The gain b0 is applied later.
cdef struct Section:
    double a1, a2, c1, c2


cdef inline void sweep(
    vec* x, Py_ssize_t n, Py_ssize_t step, const Section* sections, int count
) noexcept nogil:
    """Filter n values of x, `step` apart, in place through `count` sections.

    The filter starts in the steady state that a constant input of x[0] would leave.
    """
    cdef vec w1[MAX_SECTIONS]
    cdef vec w2[MAX_SECTIONS]
    cdef vec y = x[0], w
    cdef Section s[MAX_SECTIONS]
    cdef Py_ssize_t i
    cdef int k
    for k in range(count):
        s[k] = sections[k]
        w1[k] = y / splat(1 + s[k].a1 + s[k].a2)
        w2[k] = w1[k]
        y += w1[k] * splat(s[k].c1 + s[k].c2)
    for i in range(n):
        y = x[i * step]
        for k in range(count):
            w = y - splat(s[k].a2) * w2[k] - splat(s[k].a1) * w1[k]
            y = y + splat(s[k].c2) * w2[k] + splat(s[k].c1) * w1[k]
            w2[k] = w1[k]
            w1[k] = w
        x[i * step] = y


cdef void cascade(
    vec* x, Py_ssize_t n, Py_ssize_t step, const Section* sections, int count
) noexcept nogil:
    """Filter through any number of sections, a few in each sweep.

    The counts are literals, so that the compiler makes an unrolled loop for each.
    """
    while count > MAX_SECTIONS:
        sweep(x, n, step, sections, 4)
        sections, count = sections + 4, count - 4
    if count == 6:
        sweep(x, n, step, sections, 6)
    elif count == 5:
        sweep(x, n, step, sections, 5)
    elif count == 4:
        sweep(x, n, step, sections, 4)
    elif count == 3:
        sweep(x, n, step, sections, 3)
    elif count == 2:
        sweep(x, n, step, sections, 2)
    else:
        sweep(x, n, step, sections, 1)


cdef inline void interleave(
    const sample* rows, Py_ssize_t stride, Py_ssize_t n, int n_rows, const double* origin, vec* x
) noexcept nogil:
    """Copy n samples of each row, less its origin, into x, with one row in each lane."""
    cdef real buffer[MAX_LANES][BLOCK_SAMPLES]
    cdef vec tile[MAX_LANES]
    cdef Py_ssize_t block, i, count
    cdef int lane
    memset(buffer, 0, sizeof(buffer))
    for block in range(ceil_div(n, BLOCK_SAMPLES)):
        count = min(n - block * BLOCK_SAMPLES, <Py_ssize_t>BLOCK_SAMPLES)
        for lane in range(n_rows):
            for i in range(count):
                buffer[lane][i] = rows[lane * stride + block * BLOCK_SAMPLES + i] - origin[lane]
        for i in range(ceil_div(count, LANES)):
            for lane in range(LANES):
                tile[lane] = load(&buffer[lane][i * LANES])
            transpose(tile)
            for lane in range(LANES):
                x[block * BLOCK_SAMPLES + i * LANES + lane] = tile[lane]


cdef inline void deinterleave(
    const vec* x, Py_ssize_t step, Py_ssize_t n, int n_rows, double gain, filtered* rows
) noexcept nogil:
    """Copy n values of x, `step` apart and times `gain`, from each lane into its row."""
    cdef real buffer[MAX_LANES][BLOCK_SAMPLES]
    cdef vec tile[MAX_LANES]
    cdef Py_ssize_t block, i, count
    cdef int lane
    for block in range(ceil_div(n, BLOCK_SAMPLES)):
        count = min(n - block * BLOCK_SAMPLES, <Py_ssize_t>BLOCK_SAMPLES)
        for i in range(ceil_div(count, LANES)):
            for lane in range(LANES):
                tile[lane] = (
                    x[min(block * BLOCK_SAMPLES + i * LANES + lane, n - 1) * step] * splat(gain)
                )
            transpose(tile)
            for lane in range(LANES):
                store(&buffer[lane][i * LANES], tile[lane])
        for lane in range(n_rows):
            for i in range(count):
                rows[lane * n + block * BLOCK_SAMPLES + i] = buffer[lane][i]


cdef void filter_lanes(
    vec* x, Py_ssize_t n, Py_ssize_t pad, Py_ssize_t first, const Section* sections, int count
) noexcept nogil:
    """Extend x[:n] by `pad` at each end, filter it forwards, and then backwards to `first`."""
    cdef Py_ssize_t i
    for i in range(1, pad + 1):
        x[-i] = x[0] + x[0] - x[i]
        x[n - 1 + i] = x[n - 1] + x[n - 1] - x[n - 1 - i]
    cascade(x - pad, n + 2 * pad, 1, sections, count)
    cascade(x + n + pad - 1, n + pad - first, -1, sections, count)


def filter_both_ways(
    const sample[:, ::1] samples,
    const double[::1] origin,
    const double[:, ::1] sections,
    double gain,
    Py_ssize_t pad,
    Py_ssize_t first,
    Py_ssize_t step,
    filtered[:, ::1] out,
    int threads,
):
    """Filter (samples - origin) forwards and backwards, and multiply it by `gain`.

    `out` receives the filtered samples first, first + step, and so on. Each end is first extended
    by `pad` samples of its own mirror image, upside down, as in SciPy's odd padding.
    """
    cdef Py_ssize_t n = samples.shape[1], n_channels = samples.shape[0], group, row
    cdef Scratch lanes = Scratch(threads, (n + 2 * pad + LANES) * sizeof(vec))
    cdef vec* x
    cdef int n_rows
    for group in prange(ceil_div(n_channels, LANES), nogil=True, num_threads=threads):
        row = group * LANES
        n_rows = min(n_channels - row, <Py_ssize_t>LANES)
        x = <vec*>lanes.for_thread(threadid()) + pad
        interleave(&samples[row, 0], n, n, n_rows, &origin[row], x)
        filter_lanes(x, n, pad, first, <const Section*>&sections[0, 0], sections.shape[0])
        deinterleave(x + first, step, out.shape[1], n_rows, gain, &out[row, 0])
