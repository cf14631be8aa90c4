# The cross-correlation, as the inverse FFT of the two-sided cross-spectrum S.
#
# A correlation is real, so one complex transform serves up to 2 * LANES pairs: one in each lane of
# the real part, and one in each lane of the imaginary part.


cdef inline void gather_spectra(
    const Pair* pairs, Py_ssize_t count, Py_ssize_t k, vec* re, vec* im
) noexcept nogil:
    """Load S, without its scales, for LANES bins from k: a vector for each bin, a pair a lane."""
    cdef vec amplitudes
    cdef int lane
    for lane in range(LANES):
        if lane < count:
            amplitudes = amplitudes_at(pairs + lane, k)
            # A NaN would spread to the pair that shares the lane. Its scale puts it back later.
            amplitudes = if_greater(amplitudes, splat(0), amplitudes, splat(0))
            re[lane] = load(pairs[lane].re + k) * amplitudes
            im[lane] = load(pairs[lane].im + k) * amplitudes
        else:
            re[lane] = splat(0)
            im[lane] = splat(0)
    transpose(re)
    transpose(im)


cdef void correlate(const Fft* plan, const Pair* pairs, Py_ssize_t count, cvec* z) noexcept nogil:
    """Compute the forward transform of twice the two-sided S of `count` pairs, into z."""
    cdef vec a_re[MAX_LANES]
    cdef vec a_im[MAX_LANES]
    cdef vec b_re[MAX_LANES]
    cdef vec b_im[MAX_LANES]
    cdef Py_ssize_t block, k, n = plan.nfft
    cdef int lane
    for block in range(n // 2 // LANES + 1):
        gather_spectra(pairs, count, block * LANES, a_re, a_im)
        gather_spectra(pairs + LANES, count - LANES, block * LANES, b_re, b_im)
        for lane in range(LANES):
            k = block * LANES + lane
            if 0 < 2 * k < n:
                z[k] = cvec(a_re[lane] - b_im[lane], a_im[lane] + b_re[lane])
                z[n - k] = cvec(a_re[lane] + b_im[lane], b_re[lane] - a_im[lane])
            elif 2 * k <= n:  # The one-sided density has not doubled zero and Nyquist.
                z[k] = cvec(a_re[lane] + a_re[lane], b_re[lane] + b_re[lane])
    fft(plan, z)


cdef void write_correlation(
    const Fft* plan, const cvec* z, const Pair* pairs, Py_ssize_t count, Output output,
    double bin_width,
) noexcept nogil:
    """Write the lags of `output` from the transform in z, scaled to the signals' unit squared."""
    cdef vec rows[2 * MAX_LANES]
    cdef real scale[2 * MAX_LANES]
    cdef real* out[2 * MAX_LANES]
    cdef Py_ssize_t block, i, lag, index, p
    cdef int lane
    for p in range(count):
        scale[p] = pairs[p].ref_scale * pairs[p].cmp_scale * bin_width / 2
        out[p] = output.values[<int>CROSS_CORRELATION] + pairs[p].row * output.count
    for block in range(ceil_div(output.count, LANES)):
        i = block * LANES
        for lane in range(LANES):
            lag = output.first + min(i + lane, output.count - 1)
            # The inverse transform at a lag is the forward one at minus that lag.
            index = plan.position[plan.nfft - lag if lag > 0 else -lag]
            rows[lane] = z[index].re
            rows[LANES + lane] = z[index].im
        transpose(rows)
        transpose(rows + <int>LANES)
        for p in range(count):
            store_first(out[p] + i, rows[p] * splat(scale[p]), output.count - i)
