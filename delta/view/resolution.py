"""Choose how finely a time window is shown: from the summary or the samples, and with what nfft."""

from math import ceil, floor, inf, log2, sqrt
from typing import Literal

from delta.config.section import Interval
from delta.config.settings import MIN_NFFT, StftSettings
from delta.view.context import ViewContext

# Work is counted in samples. Opening a chunk costs as much as reading and transforming this many.
WORK_PER_CHUNK = 100_000
# A sample costs this many times as much if it is filtered, or if it is denoised.
FILTER_COST = 3
DENOISING_COST = 20
# The most work on a picture against time: in a preview, and otherwise.
PREVIEW_WORK = 10_000_000
MAX_WORK = 200_000_000

MAX_CHOSEN_NFFT = 16_384
MAX_CHOSEN_ROWS = 256
# An average gets segments of at most this share of its window. Seven then fit, half overlapping.
MAX_SEGMENT_SHARE = 1 / 4

# "preview" is the summary, shown while the same picture is made from the samples.
Detail = Literal["samples", "summary", "preview"]


def choose_detail(context: ViewContext, n_channels: int, *, is_zoomed: bool, must: bool) -> Detail:
    """Return what a picture of so many channels against time is made from.

    Set `must` if the summary cannot give what was asked for, which justifies more work.
    """
    if not context.has_samples:
        return "summary"
    work = len(context.chunks) * _work_per_chunk(context, n_channels)
    limit: float = MAX_WORK
    if not context.is_interactive:
        limit = inf if must else limit * is_zoomed
    elif context.is_running and not must:
        # Such a picture is drawn again for each new chunk.
        limit = PREVIEW_WORK * is_zoomed
    if work > limit or not work:
        return "summary"
    return "preview" if context.preview_chunks and work > PREVIEW_WORK else "samples"


def spectrogram_nfft(n_samples: int, band_share: float) -> int:
    """Return the power of two that gives a spectrogram about twice as many columns as rows.

    `band_share` is the width of the band that is shown, divided by the sample rate.
    """
    ideal = min(sqrt(n_samples / band_share), MAX_CHOSEN_ROWS / band_share, MAX_CHOSEN_NFFT)
    return max(min(int(2 ** round(log2(ideal))), _longest_segment(n_samples)), MIN_NFFT)


def average_nfft(run_nfft: int, n_samples: int, fs: float, band_hz: Interval | None) -> int:
    """Return the segment length for an average over `n_samples` samples, taken at `fs` Hz.

    It is the run's own, unless the window is too short for that, or the band lies between two bins.
    """
    longest = _longest_segment(n_samples)
    if run_nfft > n_samples * MAX_SEGMENT_SHARE:
        return min(longest, run_nfft)
    nfft = run_nfft
    while not has_bin(band_hz, fs / nfft) and 2 * nfft <= min(longest, MAX_CHOSEN_NFFT):
        nfft *= 2
    return nfft


def require_two_segments(context: ViewContext, settings: StftSettings) -> None:
    """Raise InputError if the time window is too short for a spectrum with these settings."""
    decimation = context.preprocessing.decimation
    context.window.require_two_segments(settings, context.recorded_fs, decimation)


def band_with_a_bin(band_hz: Interval | None, fs: float, nfft: int) -> Interval | None:
    """Return a band, or if it lies between two frequency bins, one around the nearer of them."""
    bin_hz = fs / nfft
    if band_hz is None or has_bin(band_hz, bin_hz):
        return band_hz
    nearest = min(round(sum(band_hz) / 2 / bin_hz), nfft // 2)
    return max(nearest - 0.25, 0) * bin_hz, (nearest + 0.25) * bin_hz


def bins_around(band_hz: Interval, bin_hz: float, n_bins: int) -> range:
    """Return the frequency bins whose cells in a spectrogram cover a band."""
    first, last = (round(min(max(end / bin_hz, 0), n_bins - 1)) for end in band_hz)
    return range(first, last + 1)


def has_bin(band_hz: Interval | None, bin_hz: float) -> bool:
    """Return whether a band holds a frequency bin. None stands for all frequencies."""
    return band_hz is None or ceil(band_hz[0] / bin_hz) <= floor(band_hz[1] / bin_hz)


def _work_per_chunk(context: ViewContext, n_channels: int) -> int:
    """Estimate the work on one chunk of so many channels, with the margins of the filters."""
    preprocessing = context.preprocessing
    n_rows = len(context.channels) if preprocessing.mixes_channels else n_channels
    n_samples = context.snapshot.timebase.longest_chunk + 2 * preprocessing.margin
    cost = FILTER_COST if preprocessing.steps else 1
    if preprocessing.adapts_to_samples:
        cost = DENOISING_COST
    return WORK_PER_CHUNK + cost * n_rows * n_samples


def _longest_segment(n_samples: int) -> int:
    """Return the highest power of two of which a window holds enough segments."""
    return int(2 ** floor(log2(max(n_samples * MAX_SEGMENT_SHARE, MIN_NFFT))))
