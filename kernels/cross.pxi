# The cross-spectrum S of many pairs, and every quantity that comes from it, in one pass.
#
# A quad is the pairs of 2 ref and 2 cmp channels, whose sums fill the registers. A tile is a run of
# quads whose sums stay in cache until every quantity has been written from them.
# delta/spectral/tiling.py arranges a list of pairs into quads and tiles.

from cpython.mem cimport PyMem_Free, PyMem_Malloc

cdef enum:
    MAX_QUADS_PER_TILE = 64

# The inputs and outputs that all tiles share.
cdef struct CrossPass:
    const cvec* coefficients     # (channel, block, segment)
    const real* amplitude        # (channel, amplitude_stride)
    const double* scale
    Py_ssize_t n_blocks
    Py_ssize_t n_segments
    Py_ssize_t amplitude_stride
    Py_ssize_t first_block       # the outputs need blocks first_block to stop_block only
    Py_ssize_t stop_block
    Py_ssize_t stride            # values in a row of sums; each pair has a row for re and for im
    const Output* outputs
    Py_ssize_t n_outputs
    bint correlates              # whether any output is a cross-correlation
    Fft fft
    double bin_width             # Hz


cdef inline void add_by_four_products(
    const cvec* x0, const cvec* x1, const cvec* y0, const cvec* y1, vec* total
) noexcept nogil:
    """Add one segment's X conj(Y) to a quad's 8 sums, in an order that needs 14 registers."""
    cdef vec a = x0.re, b = x1.re, c = y0.re, d = y1.re
    total[0] += a * c
    total[2] += a * d
    total[4] += b * c
    total[6] += b * d
    total[1] += x0.im * c
    total[3] += x0.im * d
    total[5] += x1.im * c
    total[7] += x1.im * d
    c, d = y0.im, y1.im
    total[0] += x0.im * c
    total[2] += x0.im * d
    total[4] += x1.im * c
    total[6] += x1.im * d
    total[1] -= a * c
    total[3] -= a * d
    total[5] -= b * c
    total[7] -= b * d


cdef inline void add_by_three_products(
    const cvec* x, const cvec* y, vec* re_re, vec* im_im, vec* mixed
) noexcept nogil:
    """Add one segment's X conj(Y) to a pair's sums, with Gauss's three multiplications.

    Afterwards the real part is re_re + im_im, and the imaginary part is mixed - re_re + im_im.
    """
    re_re[0] += x.re * y.re
    im_im[0] += x.im * y.im
    mixed[0] += (x.re + x.im) * (y.re - y.im)


cdef inline void sum_quad(
    const cvec* x0, const cvec* x1, const cvec* y0, const cvec* y1, const cvec* ahead,
    Py_ssize_t start, Py_ssize_t stop, real* sums, Py_ssize_t stride,
) noexcept nogil:
    """Sum X conj(Y) over segments start to stop, for one block of a quad, and prefetch `ahead`.

    Unless `start` is 0, the result is added to the earlier segments' sums.
    """
    cdef vec total[8]  # re and im of each pair
    cdef vec im_im[4]
    cdef Py_ssize_t s
    cdef int i
    for i in range(4):
        total[2 * i] = total[2 * i + 1] = im_im[i] = splat(0)
    for s in range(start, stop):
        prefetch(&ahead[s].re)
        if sizeof(cvec) > CACHE_LINE:
            prefetch(&ahead[s].im)
        if REGISTERS > 16:  # This needs fewer products, but registers for 12 sums.
            add_by_three_products(x0 + s, y0 + s, &total[0], &im_im[0], &total[1])
            add_by_three_products(x0 + s, y1 + s, &total[2], &im_im[1], &total[3])
            add_by_three_products(x1 + s, y0 + s, &total[4], &im_im[2], &total[5])
            add_by_three_products(x1 + s, y1 + s, &total[6], &im_im[3], &total[7])
        else:
            add_by_four_products(x0 + s, x1 + s, y0 + s, y1 + s, total)
    if REGISTERS > 16:
        for i in range(4):
            total[2 * i + 1] += im_im[i] - total[2 * i]
            total[2 * i] += im_im[i]
    if start:
        for i in range(8):
            total[i] += load(sums + i * stride)
    for i in range(8):
        store(sums + i * stride, total[i])


cdef Py_ssize_t list_channels(
    const int32_t* quads, Py_ssize_t n_quads, int32_t* channels
) noexcept nogil:
    """Write a tile's distinct channels to `channels`, and return their number."""
    cdef Py_ssize_t count = 0, i, j
    for i in range(4 * n_quads):
        for j in range(count):
            if channels[j] == quads[i]:
                break
        else:
            channels[count] = quads[i]
            count += 1
    return count


cdef void sum_tile(
    const CrossPass* job, const int32_t* quads, Py_ssize_t n_quads, real* sums
) noexcept nogil:
    """Compute the coherency of every pair in a tile, into `sums`."""
    cdef Py_ssize_t per_channel = job.n_blocks * job.n_segments, block, run, q, channel
    cdef const cvec* x
    cdef const int32_t* quad
    # Each quad prefetches one channel's next block, so that together they prefetch all.
    cdef int32_t ahead[4 * MAX_QUADS_PER_TILE]
    cdef Py_ssize_t n_ahead = list_channels(quads, n_quads, ahead)
    # Scattered pairs share few channels. Then it is best to read each channel from start to end.
    cdef Py_ssize_t group, group_size = 1 if 2 * n_ahead > 3 * n_quads else n_quads
    for group in range(n_quads // group_size):
        for block in range(job.first_block, job.stop_block):
            x = job.coefficients + block * job.n_segments
            for run in range(ceil_div(job.n_segments, SUM_BLOCK)):
                for q in range(group * group_size, (group + 1) * group_size):
                    quad = quads + 4 * q
                    channel = quad[3] if group_size == 1 else ahead[q % n_ahead]
                    sum_quad(
                        x + quad[0] * per_channel, x + quad[1] * per_channel,
                        x + quad[2] * per_channel, x + quad[3] * per_channel,
                        x + channel * per_channel + job.n_segments,
                        run * SUM_BLOCK, min((run + 1) * SUM_BLOCK, job.n_segments),
                        sums + 8 * q * job.stride + block * LANES, job.stride,
                    )


cdef void write_tile(
    const CrossPass* job, const int32_t* members, Py_ssize_t n_members, real* sums, cvec* z
) noexcept nogil:
    """Write every output of a tile's pairs from their coherency, 2 * LANES pairs at a time."""
    cdef Pair pairs[2 * MAX_LANES]
    cdef const int32_t* member
    cdef real* re
    cdef Py_ssize_t batch, count, p, o
    for batch in range(ceil_div(n_members, 2 * LANES)):
        count = min(2 * LANES, n_members - batch * 2 * LANES)
        for p in range(count):
            member = members + 4 * (batch * 2 * LANES + p)  # row, index in the tile, ref, cmp
            re = sums + 2 * member[1] * job.stride
            pairs[p] = Pair(
                member[0], re, re + job.stride,
                job.amplitude + member[2] * job.amplitude_stride,
                job.amplitude + member[3] * job.amplitude_stride,
                job.scale[member[2]], job.scale[member[3]],
            )
            if member[2] == member[3]:  # A self-pair is real, but fused multiply-adds round.
                memset(pairs[p].im, 0, job.stride * sizeof(real))
        for o in range(job.n_outputs):
            if not job.outputs[o].values[<int>CROSS_CORRELATION]:
                for p in range(count):
                    write_spectral(pairs[p], job.outputs[o])
        if job.correlates:
            correlate(&job.fft, pairs, count, z)
        for o in range(job.n_outputs):
            if job.outputs[o].values[<int>CROSS_CORRELATION]:
                write_correlation(&job.fft, z, pairs, count, job.outputs[o], job.bin_width)


def cross(
    const real[:, :, :, :, ::1] coefficients,
    const real[:, ::1] amplitude,
    const double[::1] scale,
    const int32_t[:, ::1] quads,
    const int32_t[:, ::1] members,
    const int32_t[::1] member_starts,
    Py_ssize_t quads_per_tile,
    Py_ssize_t first_bin,
    Py_ssize_t stop_bin,
    list outputs,
    fft_tables,
    double bin_width,
    int threads,
):
    """Compute the quantities of the tiled pairs, from columns first_bin to stop_bin of the spectra.

    Each of `outputs` is (first column or lag, count, {Quantity: array}), and its arrays are filled.
    They have shape (pair, count), or (pair, 2 * count) for the complex cross-spectrum.
    """
    if quads_per_tile > MAX_QUADS_PER_TILE:
        raise ValueError(f"a tile holds {MAX_QUADS_PER_TILE} quads at most")
    cdef CrossPass job
    job.coefficients = <const cvec*>&coefficients[0, 0, 0, 0, 0]
    job.amplitude = &amplitude[0, 0]
    job.scale = &scale[0]
    job.n_blocks = coefficients.shape[1]
    job.n_segments = coefficients.shape[2]
    job.amplitude_stride = amplitude.shape[1]
    job.first_block = first_bin // LANES
    job.stop_block = ceil_div(stop_bin, LANES)
    job.stride = (job.n_blocks + 1) * LANES  # A band's last load may pass the last bin.
    job.n_outputs = len(outputs)
    job.correlates = any([CROSS_CORRELATION in output[2] for output in outputs])
    job.fft = fft_plan(fft_tables)
    job.bin_width = bin_width

    cdef Scratch sums = Scratch(threads, 8 * quads_per_tile * job.stride * sizeof(real))
    cdef Scratch z = Scratch(threads, fft_bytes(&job.fft))
    cdef Py_ssize_t o, tile
    cdef real[:, ::1] values
    cdef Output* table = <Output*>PyMem_Malloc(job.n_outputs * sizeof(Output))
    if table is NULL:
        raise MemoryError
    try:
        memset(table, 0, job.n_outputs * sizeof(Output))
        for o in range(job.n_outputs):
            table[o].first, table[o].count, arrays = outputs[o]
            for quantity, values in arrays.items():
                table[o].values[<int>quantity] = &values[0, 0]
        job.outputs = table
        for tile in prange(
            member_starts.shape[0] - 1, nogil=True, num_threads=threads, schedule="dynamic"
        ):
            sum_tile(
                &job, &quads[tile * quads_per_tile, 0],
                min(quads_per_tile, quads.shape[0] - tile * quads_per_tile),
                <real*>sums.for_thread(threadid()),
            )
            write_tile(
                &job, &members[member_starts[tile], 0],
                member_starts[tile + 1] - member_starts[tile],
                <real*>sums.for_thread(threadid()), <cvec*>z.for_thread(threadid()),
            )
    finally:
        PyMem_Free(table)
