# The power by which a short stretch of a chunk exceeds its background, for the score "activity".


def excess_power(
    const real[:, :, :, :, ::1] coefficients,
    const real[:, ::1] weight,
    const int32_t[::1] widths,
    const real[::1] thresholds,
    real[:, :, :, ::1] total,
    real[:, :, :, ::1] largest,
):
    """Add up, over the channels, by how much the power in each run of segments exceeds a threshold.

    A bin's power is multiplied by its `weight` (channel, bin), and summed over runs of each of the
    `widths`, which have a threshold each. `total` and `largest`, (block, width, first segment,
    lane), must begin as zeros. They get the sum of the excesses, and the largest of them.
    """
    cdef Py_ssize_t n_segments = coefficients.shape[2], block, channel, w, s
    cdef Scratch scratch = Scratch(1, (n_segments + 1) * sizeof(vec))
    cdef vec* cumulative = <vec*>scratch.for_thread(0)
    cdef const cvec* x
    cdef vec* sums
    cdef vec* peaks
    cdef vec factor, threshold, excess
    with nogil:
        for channel in range(coefficients.shape[0]):
            for block in range(coefficients.shape[1]):
                x = <const cvec*>&coefficients[channel, block, 0, 0, 0]
                factor = load(&weight[channel, block * LANES])
                for s in range(n_segments):
                    cumulative[s + 1] = cumulative[s] + (x[s].re * x[s].re + x[s].im * x[s].im)
                for w in range(widths.shape[0]):
                    sums = <vec*>&total[block, w, 0, 0]
                    peaks = <vec*>&largest[block, w, 0, 0]
                    threshold = splat(thresholds[w])
                    for s in range(n_segments - widths[w] + 1):
                        excess = (cumulative[s + widths[w]] - cumulative[s]) * factor - threshold
                        excess = larger(excess, splat(0))
                        sums[s] += excess
                        peaks[s] = larger(excess, peaks[s])
