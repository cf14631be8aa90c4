# A pair's cross-spectrum, power, coherence and phase, from its coherency S / sqrt(Sxx Syy).

cdef enum Quantity:  # The order must match delta.spectral.cross.QUANTITIES.
    CROSS_SPECTRUM
    CROSS_POWER
    COHERENCE
    CROSS_PHASE
    CROSS_CORRELATION

cdef enum:  # In Cython 3.0, a member of a named enum cannot be the size of an array.
    N_QUANTITIES = 5

# An Output is a group of quantities over the same columns, which are computed together.
cdef struct Output:
    Py_ssize_t first              # bin, counted from the spectra's first; or lag, in samples
    Py_ssize_t count
    real* values[N_QUANTITIES]    # each (pair, count), or NULL

# A Pair has what turns its coherency into results: sqrt(Sxx) is amplitude * scale.
cdef struct Pair:
    Py_ssize_t row       # in the outputs
    real* re             # coherency by bin
    real* im
    const real* ref_amplitude
    const real* cmp_amplitude
    double ref_scale
    double cmp_scale


cdef inline vec arctan2(vec y, vec x) noexcept nogil:
    """Return the angle of x + iy in each lane, in rad. It is NaN where both are zero."""
    cdef vec zero = splat(0), ax = absolute(x), ay = absolute(y)
    cdef vec small = smaller(ax, ay), large = larger(ay, ax)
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


cdef inline vec amplitudes_at(const Pair* pair, Py_ssize_t k) noexcept nogil:
    """Return the product of a pair's two amplitudes, for the vector of bins from column k."""
    return load(pair.ref_amplitude + k) * load(pair.cmp_amplitude + k)


cdef inline void write_bins(
    const Pair* pair, const Output* output, Py_ssize_t i, Py_ssize_t count
) noexcept nogil:
    """Write `count` bins, at most one vector, of all of `output` but the phase, from column i."""
    cdef Py_ssize_t k = output.first + i, offset = pair.row * output.count + i, lane
    cdef vec re = load(pair.re + k), im = load(pair.im + k), amplitudes = amplitudes_at(pair, k)
    cdef vec coherence = square_root(re * re + im * im)
    # Apply one scale after the other, because their product can overflow where S does not.
    cdef vec norm = amplitudes * splat(pair.ref_scale) * splat(pair.cmp_scale)
    cdef real parts[2][MAX_LANES]
    if output.values[<int>CROSS_POWER]:
        store_first(output.values[<int>CROSS_POWER] + offset, coherence * norm, count)
    if output.values[<int>COHERENCE]:
        coherence = smaller(splat(1), coherence)  # Rounding can exceed 1.
        coherence = if_greater(amplitudes, splat(0), coherence, splat(NAN))
        store_first(output.values[<int>COHERENCE] + offset, coherence, count)
    if output.values[<int>CROSS_SPECTRUM]:
        store(parts[0], re * norm)
        store(parts[1], im * norm)
        for lane in range(count):
            output.values[<int>CROSS_SPECTRUM][2 * (offset + lane)] = parts[0][lane]
            output.values[<int>CROSS_SPECTRUM][2 * (offset + lane) + 1] = parts[1][lane]


cdef inline void write_phases(
    const real* re, const real* im, Py_ssize_t count, real* out
) noexcept nogil:
    """Write the angles of `count` bins. Where S is zero, 0 / 0 makes the angle NaN."""
    cdef Py_ssize_t block, i
    cdef vec first, second
    for block in range(count // (2 * LANES)):
        i = 2 * block * LANES
        first = arctan2(load(im + i), load(re + i))
        second = arctan2(load(im + i + LANES), load(re + i + LANES))
        store(out + i, first)
        store(out + i + LANES, second)
    for block in range(count // (2 * LANES) * 2, ceil_div(count, LANES)):
        i = block * LANES
        store_first(out + i, arctan2(load(im + i), load(re + i)), count - i)


cdef void write_spectral(Pair pair, Output output) noexcept nogil:
    """Write one pair's row of every quantity of `output`, which is not a correlation."""
    cdef Py_ssize_t block, n_full = output.count // LANES
    for block in range(n_full):
        write_bins(&pair, &output, block * LANES, LANES)
    if output.count % LANES:
        write_bins(&pair, &output, n_full * LANES, output.count % LANES)
    if output.values[<int>CROSS_PHASE]:
        write_phases(
            pair.re + output.first, pair.im + output.first, output.count,
            output.values[<int>CROSS_PHASE] + pair.row * output.count,
        )
