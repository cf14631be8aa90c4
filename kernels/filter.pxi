# Second-order sections run forwards and then backwards, with a channel in each lane.

ctypedef fused filtered:
    float
    double

cdef enum:
    MOST_SECTIONS = 6  # in one sweep, so that their states stay in registers
    RUN = 64  # samples that change their layout at once

# In direct form II: w = x - a1 w1 - a2 w2, and y = x + c1 w1 + c2 w2, with c = b / b0 - a.
cdef struct Section:
    double a1, a2, c1, c2


cdef inline void sweep(
    vec* x, Py_ssize_t n, Py_ssize_t step, const Section* sections, int count
) noexcept nogil:
    """It starts from the state that x[0] would leave, had it always been the input."""
    cdef vec w1[MOST_SECTIONS]
    cdef vec w2[MOST_SECTIONS]
    cdef vec y = x[0], w
    cdef Section s[MOST_SECTIONS]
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
    """Each constant count compiles to a loop of its own."""
    while count > MOST_SECTIONS:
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


cdef inline void into_lanes(
    const sample* rows, Py_ssize_t stride, Py_ssize_t n, int n_rows, const double* origin, vec* x
) noexcept nogil:
    cdef real run[MAX_LANES][RUN]
    cdef vec tile[MAX_LANES]
    cdef Py_ssize_t block, i, count
    cdef int lane
    memset(run, 0, sizeof(run))
    for block in range(ceil_div(n, RUN)):
        count = min(n - block * RUN, <Py_ssize_t>RUN)
        for lane in range(n_rows):
            for i in range(count):
                run[lane][i] = rows[lane * stride + block * RUN + i] - origin[lane]
        for i in range(ceil_div(count, LANES)):
            for lane in range(LANES):
                tile[lane] = load(&run[lane][i * LANES])
            transpose(tile)
            for lane in range(LANES):
                x[block * RUN + i * LANES + lane] = tile[lane]


cdef inline void out_of_lanes(
    const vec* x, Py_ssize_t step, Py_ssize_t n, int n_rows, double gain, filtered* rows
) noexcept nogil:
    cdef real run[MAX_LANES][RUN]
    cdef vec tile[MAX_LANES]
    cdef Py_ssize_t block, i, count
    cdef int lane
    for block in range(ceil_div(n, RUN)):
        count = min(n - block * RUN, <Py_ssize_t>RUN)
        for i in range(ceil_div(count, LANES)):
            for lane in range(LANES):
                tile[lane] = x[min(block * RUN + i * LANES + lane, n - 1) * step] * splat(gain)
            transpose(tile)
            for lane in range(LANES):
                store(&run[lane][i * LANES], tile[lane])
        for lane in range(n_rows):
            for i in range(count):
                rows[lane * n + block * RUN + i] = run[lane][i]


cdef void filter_lanes(
    vec* x, Py_ssize_t n, Py_ssize_t pad, Py_ssize_t first, const Section* sections, int count
) noexcept nogil:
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
    """Samples first, first + step, and so on, of (samples - origin) once it is filtered.

    Each end is extended by `pad` samples of its own mirror image, upside down.
    """
    cdef Py_ssize_t n = samples.shape[1], n_channels = samples.shape[0], group, row
    cdef Scratch lanes = Scratch(threads, (n + 2 * pad + LANES) * sizeof(vec))
    cdef vec* x
    cdef int n_rows
    for group in prange(ceil_div(n_channels, LANES), nogil=True, num_threads=threads):
        row = group * LANES
        n_rows = min(n_channels - row, <Py_ssize_t>LANES)
        x = <vec*>lanes.of(threadid()) + pad
        into_lanes(&samples[row, 0], n, n, n_rows, &origin[row], x)
        filter_lanes(x, n, pad, first, <const Section*>&sections[0, 0], sections.shape[0])
        out_of_lanes(x + first, step, out.shape[1], n_rows, gain, &out[row, 0])
