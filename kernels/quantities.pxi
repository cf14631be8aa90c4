# One pair's power, coherence, phase and spectrum, from its coherency S / sqrt(Sxx Syy).

cdef enum Quantity:  # in the order of delta.spectral.cross.QUANTITIES
    CROSS_SPECTRUM
    CROSS_POWER
    COHERENCE
    CROSS_PHASE
    CROSS_CORRELATION

cdef struct Output:
    Quantity quantity
    Py_ssize_t first     # bin, counted from the spectra's first; or lag, in samples
    Py_ssize_t count
    real* values         # (pair, count)

cdef struct Pair:
    Py_ssize_t row
    real* re             # coherency by bin
    real* im
    const real* ref_amplitude
    const real* cmp_amplitude
    double ref_scale
    double cmp_scale


cdef inline vec arctan2(vec y, vec x) noexcept nogil:
    cdef vec zero = splat(0), ax = magnitude(x), ay = magnitude(y)
    cdef vec small = if_greater(ay, ax, ax, ay), large = if_greater(ay, ax, ay, ax)
    # Past pi/8, measure from pi/4 instead; then the series converges to rounding in few terms.
    cdef vec limit = large * splat(sqrt(2) - 1)
    cdef vec t = (
        (small - if_greater(small, limit, large, zero))
        / (large + if_greater(small, limit, small, zero))
    )
    cdef int n, terms = 7 if sizeof(real) == 4 else 19
    cdef vec t2 = t * t, series = splat(1.0 / (2 * terms - 1))
    for n in range(terms - 1, 0, -1):
        series = splat(1.0 / (2 * n - 1)) - series * t2
    cdef vec angle = series * t + if_greater(small, limit, splat(M_PI / 4), zero)
    angle = if_greater(ay, ax, splat(M_PI / 2) - angle, angle)
    angle = if_greater(zero, x, splat(M_PI) - angle, angle)
    return if_greater(zero, y, -angle, angle)


cdef inline vec coherence_at(const Pair* pair, Py_ssize_t k) noexcept nogil:
    cdef vec re = load(pair.re + k), im = load(pair.im + k)
    return root(re * re + im * im)


cdef inline vec amplitudes_at(const Pair* pair, Py_ssize_t k) noexcept nogil:
    return load(pair.ref_amplitude + k) * load(pair.cmp_amplitude + k)


cdef void write_spectral(Pair pair, Output output) noexcept nogil:
    cdef Py_ssize_t block, i, k, n = output.count, n_blocks = ceil_div(output.count, LANES)
    cdef real* out = output.values + pair.row * n
    # Applied one after the other, because their product can overflow where the result does not.
    cdef real ref_scale = pair.ref_scale, cmp_scale = pair.cmp_scale, power
    cdef vec value

    if output.quantity == CROSS_POWER:
        for block in range(n_blocks):
            i = block * LANES
            k = output.first + i
            value = coherence_at(&pair, k) * amplitudes_at(&pair, k)
            store_first(out + i, value * splat(ref_scale) * splat(cmp_scale), n - i)
    elif output.quantity == COHERENCE:
        for block in range(n_blocks):
            i = block * LANES
            k = output.first + i
            value = coherence_at(&pair, k)
            value = if_greater(value, splat(1), splat(1), value)  # rounding can pass 1
            value = if_greater(amplitudes_at(&pair, k), splat(0), value, splat(NAN))
            store_first(out + i, value, n - i)
    elif output.quantity == CROSS_PHASE:
        for block in range(n_blocks):
            i = block * LANES
            k = output.first + i
            # Where S is zero, as for a channel without power, 0 / 0 makes this NaN.
            store_first(out + i, arctan2(load(pair.im + k), load(pair.re + k)), n - i)
    elif output.quantity == CROSS_SPECTRUM:
        out = output.values + 2 * pair.row * n
        for i in range(n):
            k = output.first + i
            power = pair.ref_amplitude[k] * pair.cmp_amplitude[k] * ref_scale * cmp_scale
            out[2 * i] = pair.re[k] * power
            out[2 * i + 1] = pair.im[k] * power
