# The short-time Fourier transform, which calibrates, detrends, windows and transforms each channel
# in one pass. delta/spectral/spectra.py describes the result.

cdef enum Detrend:  # The order must match delta.spectral.stft.DETRENDS.
    NO_DETREND
    CONSTANT
    LINEAR

cdef enum:
    GROUP_CHANNELS = 4  # A thread transforms this many channels together.

# The settings that all channels share.
cdef struct StftJob:
    Fft fft
    const double* window
    const real* rounded_window
    Detrend detrend
    Py_ssize_t count         # segments in a channel
    Py_ssize_t hop
    Py_ssize_t stride        # values from one tapered segment to the next
    Py_ssize_t first_bin
    Py_ssize_t n_bins
    Py_ssize_t n_blocks      # vectors that the bins fill
    const real* sidedness    # for each bin, the factor on the amplitude of a one-sided density


cdef inline void taper(
    const sample* x, const StftJob* job, double origin, double gain, real* out
) noexcept nogil:
    """Write one segment to `out`, detrended and multiplied by `gain` and the window.

    `origin` is subtracted only if there is no detrending.
    """
    cdef int i, n = job.fft.nfft
    cdef double slope
    cdef real high, low, factor = gain
    if job.detrend != NO_DETREND:
        origin = mean_of(x, n)
    if job.detrend == LINEAR:
        slope = sum_about(x, n, origin, RAMP) * 12 / (n * (<double>n * n - 1))
        origin -= slope * (n - 1) / 2
        for i in range(n):
            out[i] = (x[i] - origin - slope * i) * gain * job.window[i]
    elif sizeof(sample) <= sizeof(real) and 1e-30 < fabs(gain) < 1e30 and fabs(origin) < 1e30:
        # A `real` holds each sample exactly, and two hold the origin. So only the small difference
        # is rounded, and doubles are not needed.
        high = origin
        low = origin - high
        for i in range(n):
            out[i] = (<real>x[i] - high - low) * factor * job.rounded_window[i]
    else:
        for i in range(n):
            out[i] = (x[i] - origin) * gain * job.window[i]


cdef void transform_segments(
    const StftJob* job, const real* tapered, cvec* z, cvec** targets
) noexcept nogil:
    """Transform 2 * LANES real segments, two in each lane as its real and imaginary parts.

    Each segment's coefficients go to its entry in `targets`, unless that is NULL.
    """
    cdef vec re[2][MAX_LANES]
    cdef vec im[2][MAX_LANES]
    cdef cvec positive, negative
    cdef Py_ssize_t block, k, row
    cdef int lane, half
    for block in range(ceil_div(job.fft.nfft, LANES)):
        for lane in range(LANES):
            re[0][lane] = load(tapered + 2 * lane * job.stride + block * LANES)
            im[0][lane] = load(tapered + (2 * lane + 1) * job.stride + block * LANES)
        transpose(re[0])
        transpose(im[0])
        for lane in range(LANES):
            z[block * LANES + lane] = cvec(re[0][lane], im[0][lane])
    fft(&job.fft, z)

    for block in range(job.n_blocks):
        for lane in range(LANES):
            k = job.first_bin + min(block * LANES + lane, job.n_bins - 1)
            positive = z[job.fft.position[k]]
            negative = z[job.fft.position[job.fft.nfft - k if k else 0]]
            # A real signal's spectrum is Hermitian, which separates the two. Each is doubled.
            re[0][lane] = positive.re + negative.re
            im[0][lane] = positive.im - negative.im
            re[1][lane] = positive.im + negative.im
            im[1][lane] = negative.re - positive.re
        for half in range(2):
            transpose(re[half])
            transpose(im[half])
            for lane in range(LANES):
                row = 2 * lane + half
                if targets[row]:
                    targets[row][block * job.count] = cvec(re[half][lane], im[half][lane])


cdef double whiten(const StftJob* job, cvec* coefficients, real* amplitude) noexcept nogil:
    """Scale a channel's bins to unit power and its amplitudes to unit norm. Return that norm."""
    cdef Py_ssize_t block, run, segment, k
    cdef cvec* x
    cdef vec power, partial, inverse
    cdef double norm = 0
    for block in range(job.n_blocks):
        x = coefficients + block * job.count
        power = splat(0)
        for run in range(ceil_div(job.count, SUM_BLOCK)):
            partial = splat(0)
            for segment in range(run * SUM_BLOCK, min((run + 1) * SUM_BLOCK, job.count)):
                partial += x[segment].re * x[segment].re + x[segment].im * x[segment].im
            power += partial
        inverse = if_greater(power, splat(0), splat(1) / square_root(power), splat(0))
        for segment in range(job.count):
            x[segment] = cvec(x[segment].re * inverse, x[segment].im * inverse)
        store(amplitude + block * LANES, square_root(power) * load(job.sidedness + block * LANES))

    for k in range(job.n_bins):
        norm += <double>amplitude[k] * amplitude[k]
    norm = sqrt(norm)
    if norm > 0:
        for k in range(job.n_bins):
            amplitude[k] /= norm
    return norm / 2  # transform_segments() doubled every coefficient.


cdef inline void clear_segment(
    const StftJob* job, real* tapered, cvec** targets, Py_ssize_t row
) noexcept nogil:
    """Fill an unused row of `tapered` with zeros, and mark its result to be discarded."""
    memset(tapered + row * job.stride, 0, job.stride * sizeof(real))
    targets[row] = NULL


cdef void transform_channels(
    const sample* samples, Py_ssize_t n_samples, const int32_t* channels, Py_ssize_t n_channels,
    const StftJob* job, const double* origin, const double* gain, real* tapered, cvec* z,
    cvec* coefficients, real* amplitude, Py_ssize_t amplitude_stride, double* scale,
) noexcept nogil:
    """Transform a few channels together, so that their segments fill the lanes between them.

    `tapered` and `z` are this thread's scratch memory. A constant channel gets a scale of 0, and
    a masked or non-finite one gets NaN.
    """
    cdef Py_ssize_t n_used = (job.count - 1) * job.hop + job.fft.nfft, n_queued = 0, i, segment
    cdef Py_ssize_t k, per_channel = job.n_blocks * job.count, row
    cdef cvec* targets[2 * MAX_LANES]
    cdef cvec* spectrum
    cdef const sample* x
    cdef double centre
    for i in range(n_channels):
        row = channels[i]
        x, spectrum = samples + row * n_samples, coefficients + i * per_channel
        centre = origin[row] if job.detrend == NO_DETREND else x[0]
        # Working in units of the channel's spread keeps 1e19 and 1e-9 within single precision.
        scale[i] = sqrt(squares_about(x, n_used, centre) / n_used) * fabs(gain[row])
        if scale[i] == 0 or not isfinite(scale[i]):
            scale[i] = 0 if scale[i] == 0 else NAN
            memset(spectrum, 0, per_channel * sizeof(cvec))
            for k in range(job.n_blocks * LANES):
                amplitude[i * amplitude_stride + k] = scale[i]
            continue
        # Round up to an even count, since two channels in one lane would share rounding errors.
        for segment in range(job.count + job.count % 2):
            if segment < job.count:
                # Prefetch a part of the output, so that it arrives while the arithmetic runs.
                for k in range(2 * job.n_blocks):
                    prefetch(<vec*>(spectrum + segment * job.n_blocks) + k)
                taper(
                    x + segment * job.hop, job, origin[row], gain[row] / scale[i],
                    tapered + n_queued * job.stride,
                )
                targets[n_queued] = spectrum + segment
            else:
                clear_segment(job, tapered, targets, n_queued)
            n_queued += 1
            if n_queued == 2 * LANES:
                transform_segments(job, tapered, z, targets)
                n_queued = 0
    if n_queued:
        for row in range(n_queued, 2 * LANES):
            clear_segment(job, tapered, targets, row)
        transform_segments(job, tapered, z, targets)
    for i in range(n_channels):
        if scale[i] > 0:
            scale[i] *= whiten(
                job, coefficients + i * per_channel, amplitude + i * amplitude_stride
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
    """Compute the spectra of (samples - origin) * gain, for the rows in `channels`.

    The results go into `coefficients`, `amplitude` and `scale`, for `n_bins` bins from `first_bin`.
    The caller still has to multiply `scale` by the factor that makes it a density.
    """
    # The stride is an odd multiple, since rows a power of two apart evict each other from cache.
    cdef Py_ssize_t stride = (ceil_div(window.shape[0], MAX_LANES) | 1) * MAX_LANES, group, i
    cdef const real[::1] rounded_window = np.asarray(window, f"f{sizeof(real)}")
    cdef StftJob job = StftJob(
        fft_plan(fft_tables), &window[0], &rounded_window[0], <Detrend>detrend,
        coefficients.shape[2], hop, stride, first_bin, n_bins, coefficients.shape[1], &sidedness[0],
    )
    cdef Scratch tapered = Scratch(threads, 2 * LANES * stride * sizeof(real))
    cdef Scratch z = Scratch(threads, fft_bytes(&job.fft))
    cdef Py_ssize_t n = channels.shape[0]
    for group in prange(
        ceil_div(n, GROUP_CHANNELS), nogil=True, num_threads=threads, schedule="dynamic"
    ):
        i = group * GROUP_CHANNELS
        transform_channels(
            &samples[0, 0], samples.shape[1], &channels[i], min(<Py_ssize_t>GROUP_CHANNELS, n - i),
            &job, &origin[0], &gain[0],
            <real*>tapered.for_thread(threadid()), <cvec*>z.for_thread(threadid()),
            <cvec*>&coefficients[i, 0, 0, 0, 0], &amplitude[i, 0], amplitude.shape[1], &scale[i],
        )
