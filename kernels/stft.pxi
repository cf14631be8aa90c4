# Calibrate, detrend, window and transform each channel in one pass.
# delta/spectral/spectra.py describes what comes out.

cdef enum Detrend:  # in the order of delta.spectral.stft.DETRENDS
    NO_DETREND
    CONSTANT
    LINEAR

cdef enum:
    GROUP = 4  # channels

cdef struct Segments:
    Fft fft
    const double* window
    Detrend detrend
    Py_ssize_t count
    Py_ssize_t hop
    Py_ssize_t stride        # of the tapered segments
    Py_ssize_t first_bin
    Py_ssize_t n_bins
    Py_ssize_t n_blocks      # vectors of frequencies
    const real* sidedness    # for each bin, the factor on the amplitude of a one-sided density


cdef inline void taper(
    const sample* x, const Segments* cut, double origin, double gain, real* out
) noexcept nogil:
    cdef int i, n = cut.fft.nfft
    cdef double slope
    if cut.detrend != NO_DETREND:
        origin = mean_of(x, n)
    if cut.detrend == LINEAR:
        slope = sum_about(x, n, origin, RAMP) * 12 / (n * (<double>n * n - 1))
        origin -= slope * (n - 1) / 2
        for i in range(n):
            out[i] = (x[i] - origin - slope * i) * gain * cut.window[i]
    else:
        for i in range(n):
            out[i] = (x[i] - origin) * gain * cut.window[i]


cdef void transform_segments(
    const Segments* cut, const real* tapered, cvec* z, cvec** targets
) noexcept nogil:
    """Transform 2 * LANES real segments, two to a lane as its real and imaginary parts.

    Each one's coefficients go to its target, unless that is NULL.
    """
    cdef vec re[2][MAX_LANES]
    cdef vec im[2][MAX_LANES]
    cdef cvec up, down
    cdef Py_ssize_t block, k, row
    cdef int lane, half
    for block in range(ceil_div(cut.fft.nfft, LANES)):
        for lane in range(LANES):
            re[0][lane] = load(tapered + 2 * lane * cut.stride + block * LANES)
            im[0][lane] = load(tapered + (2 * lane + 1) * cut.stride + block * LANES)
        transpose(re[0])
        transpose(im[0])
        for lane in range(LANES):
            z[block * LANES + lane] = cvec(re[0][lane], im[0][lane])
    fft(&cut.fft, z)

    for block in range(cut.n_blocks):
        for lane in range(LANES):
            k = cut.first_bin + min(block * LANES + lane, cut.n_bins - 1)
            up = z[cut.fft.position[k]]
            down = z[cut.fft.position[cut.fft.nfft - k if k else 0]]
            # Twice each half's spectrum, separated by its symmetry.
            re[0][lane] = up.re + down.re
            im[0][lane] = up.im - down.im
            re[1][lane] = up.im + down.im
            im[1][lane] = down.re - up.re
        for half in range(2):
            transpose(re[half])
            transpose(im[half])
            for lane in range(LANES):
                row = 2 * lane + half
                if targets[row]:
                    targets[row][block * cut.count] = cvec(re[half][lane], im[half][lane])


cdef double whiten(const Segments* cut, cvec* coefficients, real* amplitude) noexcept nogil:
    """Scale each bin to unit power and the amplitudes to unit norm; return that norm."""
    cdef Py_ssize_t block, run, segment, k
    cdef cvec* x
    cdef vec power, partial, inverse
    cdef double norm = 0
    for block in range(cut.n_blocks):
        x = coefficients + block * cut.count
        power = splat(0)
        for run in range(ceil_div(cut.count, SUM_BLOCK)):
            partial = splat(0)
            for segment in range(run * SUM_BLOCK, min((run + 1) * SUM_BLOCK, cut.count)):
                partial += x[segment].re * x[segment].re + x[segment].im * x[segment].im
            power += partial
        inverse = if_greater(power, splat(0), splat(1) / root(power), splat(0))
        for segment in range(cut.count):
            x[segment] = cvec(x[segment].re * inverse, x[segment].im * inverse)
        store(amplitude + block * LANES, root(power) * load(cut.sidedness + block * LANES))

    for k in range(cut.n_bins):
        norm += <double>amplitude[k] * amplitude[k]
    norm = sqrt(norm)
    if norm > 0:
        for k in range(cut.n_bins):
            amplitude[k] /= norm
    return norm / 2  # transform_segments() doubled every coefficient


cdef inline void leave_empty(
    const Segments* cut, real* tapered, cvec** targets, Py_ssize_t row
) noexcept nogil:
    memset(tapered + row * cut.stride, 0, cut.stride * sizeof(real))
    targets[row] = NULL


cdef void transform_channels(
    const sample* samples, Py_ssize_t n_samples, const int32_t* channels, Py_ssize_t n_channels,
    const Segments* cut, const double* origin, const double* gain, real* tapered, cvec* z,
    cvec* coefficients, real* amplitude, Py_ssize_t amplitude_stride, double* scale,
) noexcept nogil:
    """A few channels at once, so that their segments fill the lanes between them."""
    cdef Py_ssize_t used = (cut.count - 1) * cut.hop + cut.fft.nfft, waiting = 0, i, segment, k
    cdef Py_ssize_t per_channel = cut.n_blocks * cut.count, row
    cdef cvec* targets[2 * MAX_LANES]
    cdef cvec* own
    cdef const sample* x
    cdef double centre
    for i in range(n_channels):
        row = channels[i]
        x, own = samples + row * n_samples, coefficients + i * per_channel
        centre = origin[row] if cut.detrend == NO_DETREND else x[0]
        # Working in units of the channel's spread keeps 1e19 and 1e-9 within single precision.
        scale[i] = sqrt(sum_about(x, used, centre, SQUARED) / used) * fabs(gain[row])
        if scale[i] == 0 or not isfinite(scale[i]):
            scale[i] = 0 if scale[i] == 0 else NAN
            memset(own, 0, per_channel * sizeof(cvec))
            for k in range(cut.n_blocks * LANES):
                amplitude[i * amplitude_stride + k] = scale[i]
            continue
        # An even count, since two channels in one lane would share their rounding errors.
        for segment in range(cut.count + cut.count % 2):
            if segment < cut.count:
                # A share of where the coefficients will go, fetched while the arithmetic runs.
                for k in range(2 * cut.n_blocks):
                    prefetch(<vec*>(own + segment * cut.n_blocks) + k)
                taper(
                    x + segment * cut.hop, cut, origin[row], gain[row] / scale[i],
                    tapered + waiting * cut.stride,
                )
                targets[waiting] = own + segment
            else:
                leave_empty(cut, tapered, targets, waiting)
            waiting += 1
            if waiting == 2 * LANES:
                transform_segments(cut, tapered, z, targets)
                waiting = 0
    if waiting:
        for row in range(waiting, 2 * LANES):
            leave_empty(cut, tapered, targets, row)
        transform_segments(cut, tapered, z, targets)
    for i in range(n_channels):
        if scale[i] > 0:
            scale[i] *= whiten(
                cut, coefficients + i * per_channel, amplitude + i * amplitude_stride
            )


def stft(
    const sample[:, ::1] samples,
    const int32_t[::1] channels,
    const double[::1] origin,
    const double[::1] gain,
    const double[::1] window,
    Py_ssize_t hop,
    int detrend,
    fft_tables,
    Py_ssize_t first_bin,
    Py_ssize_t n_bins,
    const real[::1] sidedness,
    real[:, :, :, :, ::1] coefficients,
    real[:, ::1] amplitude,
    double[::1] scale,
    int threads,
):
    """The spectra of (samples - origin) * gain, for the rows in `channels`."""
    # An odd multiple, since rows a power of two apart would evict each other from cache.
    cdef Py_ssize_t stride = (ceil_div(window.shape[0], MAX_LANES) | 1) * MAX_LANES, group, i
    cdef Segments cut = Segments(
        fft_from(fft_tables), &window[0], <Detrend>detrend, coefficients.shape[2], hop, stride,
        first_bin, n_bins, coefficients.shape[1], &sidedness[0],
    )
    cdef Scratch tapered = Scratch(threads, 2 * LANES * stride * sizeof(real))
    cdef Scratch z = Scratch(threads, fft_bytes(&cut.fft))
    cdef Py_ssize_t n = channels.shape[0]
    for group in prange(ceil_div(n, GROUP), nogil=True, num_threads=threads, schedule="dynamic"):
        i = group * GROUP
        transform_channels(
            &samples[0, 0], samples.shape[1], &channels[i], min(<Py_ssize_t>GROUP, n - i), &cut,
            &origin[0], &gain[0], <real*>tapered.of(threadid()), <cvec*>z.of(threadid()),
            <cvec*>&coefficients[i, 0, 0, 0, 0], &amplitude[i, 0], amplitude.shape[1], &scale[i],
        )
