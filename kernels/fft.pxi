# A complex FFT of any length, which does LANES transforms at once, one in each lane.
#
# A library would transform rows that have been written out to memory. This FFT runs inside the
# kernels, on data still in cache. delta/spectral/fft_tables.py makes its tables.

cdef enum:
    MAX_RADIX = 13

# The plan of a transform, which points into the arrays of an FftTables.
cdef struct Fft:
    Py_ssize_t nfft
    Py_ssize_t length           # nfft, or the padded length for Bluestein's algorithm
    const int32_t* radices
    const real* twiddles        # exp(-2 pi i k / length), as (re, im)
    const int32_t* scrambled    # where the butterflies leave frequency k
    const int32_t* position     # where fft() leaves frequency k
    const real* chirp           # Bluestein only, as (re, im)
    const real* chirp_filter


cdef Fft fft_plan(tables):
    """Return a plan that points into `tables`, which the caller must keep alive."""
    cdef const int32_t[::1] radices = tables.radices, scrambled = tables.scrambled
    cdef const int32_t[::1] position = tables.position
    cdef const real[::1] twiddles = tables.twiddles
    cdef const real[::1] chirp = tables.chirp, chirp_filter = tables.chirp_filter
    return Fft(
        position.shape[0], scrambled.shape[0], &radices[0], &twiddles[0],
        &scrambled[0], &position[0], &chirp[0], &chirp_filter[0],
    )


cdef inline Py_ssize_t fft_bytes(const Fft* plan) noexcept nogil:
    """Return the size of the array that fft() needs, with a margin for filling it by vectors."""
    return (2 * plan.length + LANES) * sizeof(cvec)


cdef inline cvec multiply(vec re, vec im, const real* factor) noexcept nogil:
    """Multiply every lane by the complex number whose two parts are at `factor`."""
    cdef vec cos = splat(factor[0]), sin = splat(factor[1])
    return cvec(re * cos - im * sin, re * sin + im * cos)


cdef inline cvec twiddle(vec re, vec im, const real* twiddles, Py_ssize_t w_index) noexcept nogil:
    """Multiply by a twiddle factor. The factor at index 0 is 1, so it is skipped."""
    return multiply(re, im, twiddles + w_index) if w_index else cvec(re, im)


# Each butterfly transforms z[0], z[gap], z[2 * gap] and so on in place, and multiplies its output q
# by the twiddle factor at w[q * w_index]. Indices into w count reals, two for each factor.
cdef inline void radix_2(cvec* z, Py_ssize_t gap, const real* w, Py_ssize_t w_index) noexcept nogil:
    """Do a butterfly of two points."""
    cdef cvec a = z[0], b = z[gap]
    z[0] = cvec(a.re + b.re, a.im + b.im)
    z[gap] = twiddle(a.re - b.re, a.im - b.im, w, w_index)


cdef inline void radix_4(cvec* z, Py_ssize_t gap, const real* w, Py_ssize_t w_index) noexcept nogil:
    """Do a butterfly of four points."""
    cdef vec even_re = z[0].re + z[2 * gap].re, even_im = z[0].im + z[2 * gap].im
    cdef vec a_re = z[0].re - z[2 * gap].re, a_im = z[0].im - z[2 * gap].im
    cdef vec odd_re = z[gap].re + z[3 * gap].re, odd_im = z[gap].im + z[3 * gap].im
    cdef vec b_re = z[gap].re - z[3 * gap].re, b_im = z[gap].im - z[3 * gap].im
    z[0] = cvec(even_re + odd_re, even_im + odd_im)
    z[gap] = twiddle(a_re + b_im, a_im - b_re, w, w_index)
    z[2 * gap] = twiddle(even_re - odd_re, even_im - odd_im, w, 2 * w_index)
    z[3 * gap] = twiddle(a_re - b_im, a_im + b_re, w, 3 * w_index)


cdef inline void radix_odd(
    cvec* z, Py_ssize_t gap, const real* w, Py_ssize_t w_index, int radix, Py_ssize_t w_step
) noexcept nogil:
    """Do a butterfly of an odd number of points. w[w_step] is exp(-2 pi i / radix).

    Outputs q and radix - q share their products, since the cosine is even and the sine odd.
    """
    cdef cvec sums[MAX_RADIX]
    cdef cvec differences[MAX_RADIX]
    cdef cvec first = z[0], total = z[0], a, b
    cdef vec cos, sin
    cdef int p, q
    for p in range(1, radix // 2 + 1):
        a = z[p * gap]
        b = z[(radix - p) * gap]
        sums[p] = cvec(a.re + b.re, a.im + b.im)
        differences[p] = cvec(a.re - b.re, a.im - b.im)
        total = cvec(total.re + sums[p].re, total.im + sums[p].im)
    z[0] = total
    for q in range(1, radix // 2 + 1):
        a = first
        b = cvec(splat(0), splat(0))
        for p in range(1, radix // 2 + 1):
            cos = splat(w[p * q % radix * w_step])
            sin = splat(w[p * q % radix * w_step + 1])
            a = cvec(a.re + sums[p].re * cos, a.im + sums[p].im * cos)
            b = cvec(b.re - differences[p].im * sin, b.im + differences[p].re * sin)
        z[q * gap] = multiply(a.re + b.re, a.im + b.im, w + q * w_index)
        z[(radix - q) * gap] = multiply(a.re - b.re, a.im - b.im, w + (radix - q) * w_index)


cdef inline void radix_8_leaf(cvec* z) noexcept nogil:
    """Do the last two stages, radix 4 and then radix 2, whose twiddle factors are constants."""
    cdef real w[8]
    w[:] = [1, 0, sqrt(0.5), -sqrt(0.5), 0, -1, -sqrt(0.5), -sqrt(0.5)]
    cdef cvec local[8]
    cdef int i
    for i in range(8):
        local[i] = z[i]
    radix_4(local, 2, w, 0)
    radix_4(local + 1, 2, w, 2)
    for i in range(4):
        radix_2(local + 2 * i, 1, w, 0)
    for i in range(8):
        z[i] = local[i]


cdef void butterflies(
    const Fft* plan, cvec* z, Py_ssize_t span, Py_ssize_t stage, Py_ssize_t stride
) noexcept nogil:
    """Transform z[:span] in place by decimation in frequency, from `stage` on.

    The recursion is depth first, so that the later stages run in L1 cache.
    """
    cdef const real* w = plan.twiddles
    cdef int radix = plan.radices[stage]
    cdef Py_ssize_t gap = span // radix, j
    # A literal radix lets the compiler unroll the common ones.
    if radix == 4:
        radix_4(z, gap, w, 0)
        for j in range(1, gap):
            radix_4(z + j, gap, w, j * stride)
    elif radix == 2:
        for j in range(gap):
            radix_2(z + j, gap, w, j * stride)
    elif radix == 5:
        for j in range(gap):
            radix_odd(z + j, gap, w, j * stride, 5, gap * stride)
    else:
        for j in range(gap):
            radix_odd(z + j, gap, w, j * stride, radix, gap * stride)

    if gap == 8:
        for j in range(radix):
            radix_8_leaf(z + j * gap)
    elif gap == 4:
        for j in range(radix):
            radix_4(z + j * gap, 1, w, 0)
    elif gap > 1:
        for j in range(radix):
            butterflies(plan, z + j * gap, gap, stage + 1, stride * radix)


cdef void fft(const Fft* plan, cvec* z) noexcept nogil:
    """Transform z[:nfft], leaving frequency k at z[plan.position[k]]."""
    if plan.length == plan.nfft:
        butterflies(plan, z, plan.length, 0, 2)
        return

    # Bluestein's algorithm turns a length with a large prime factor into convolution with a chirp.
    cdef cvec* product = z + plan.length
    cdef cvec value
    cdef Py_ssize_t k
    for k in range(plan.nfft):
        z[k] = multiply(z[k].re, z[k].im, plan.chirp + 2 * k)
    memset(z + plan.nfft, 0, (plan.length - plan.nfft) * sizeof(cvec))
    butterflies(plan, z, plan.length, 0, 2)
    for k in range(plan.length):
        value = z[plan.scrambled[k]]
        product[k] = multiply(value.re, value.im, plan.chirp_filter + 2 * k)
    butterflies(plan, product, plan.length, 0, 2)
    for k in range(plan.nfft):
        value = product[plan.scrambled[plan.length - k if k else 0]]
        z[k] = multiply(value.re, value.im, plan.chirp + 2 * k)
