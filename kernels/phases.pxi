# The quantities that need each segment's own phase: phase locking and the wavenumber spectrum.

def unit_phasors(const real[:, :, :, :, ::1] coefficients, real[:, :, :, :, ::1] out):
    """Fill `out` with coefficients of the same phases, equal moduli and unit power in every bin.

    A zero has no phase, and gives NaN.
    """
    cdef const cvec* x = <const cvec*>&coefficients[0, 0, 0, 0, 0]
    cdef cvec* y = <cvec*>&out[0, 0, 0, 0, 0]
    cdef Py_ssize_t i, n_segments = out.shape[2]
    cdef vec inverse
    with nogil:
        for i in range(out.shape[0] * out.shape[1] * n_segments):
            inverse = splat(1) / square_root(
                (x[i].re * x[i].re + x[i].im * x[i].im) * splat(n_segments)
            )
            y[i] = cvec(x[i].re * inverse, x[i].im * inverse)


cdef inline void bin_by_wavenumber(
    const cvec* x, const cvec* y, Py_ssize_t n_segments, vec x_power, vec y_power,
    double bins_per_rad, Py_ssize_t n_bins, double* out,
) noexcept nogil:
    """Add one pair's power at one vector of frequencies to `out` (frequency, wavenumber)."""
    cdef real k_bin[MAX_LANES]
    cdef real power[MAX_LANES]
    cdef Py_ssize_t segment
    cdef int lane
    cdef cvec a, b
    for segment in range(n_segments):
        a, b = x[segment], y[segment]
        store(
            k_bin,
            arctan2(a.im * b.re - a.re * b.im, a.re * b.re + a.im * b.im) * splat(bins_per_rad)
            + splat(n_bins / 2.0),
        )
        store(power, (a.re * a.re + a.im * a.im) * x_power + (b.re * b.re + b.im * b.im) * y_power)
        for lane in range(LANES):
            if 0 <= k_bin[lane] < n_bins:  # This is false for NaN too.
                out[lane * n_bins + <Py_ssize_t>k_bin[lane]] += power[lane]


def wavenumber_spectrum(
    const real[:, :, :, :, ::1] coefficients,
    const real[:, ::1] power,
    const int32_t[::1] ref,
    const int32_t[::1] cmp,
    const double[::1] bins_per_rad,
    Py_ssize_t first_block,
    double[:, :, ::1] out,
    int threads,
):
    """Add each segment's Sxx + Syy of each pair to the bin of its wavenumber in `out`.

    `out` has shape (block, lane, wavenumber), starts at `first_block`, and has k = 0 in the middle.
    A segment's bin is the angle of X conj(Y) times the pair's `bins_per_rad` from the middle.
    """
    cdef Py_ssize_t i, block, pair
    for i in prange(out.shape[0], nogil=True, num_threads=threads):
        block = first_block + i
        for pair in range(ref.shape[0]):
            bin_by_wavenumber(
                <const cvec*>&coefficients[ref[pair], block, 0, 0, 0],
                <const cvec*>&coefficients[cmp[pair], block, 0, 0, 0],
                coefficients.shape[2],
                load(&power[ref[pair], block * LANES]), load(&power[cmp[pair], block * LANES]),
                bins_per_rad[pair], out.shape[2], &out[i, 0, 0],
            )
