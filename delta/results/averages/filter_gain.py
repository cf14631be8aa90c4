"""Find the share of the power that a question's preprocessing passed at each frequency."""

from dataclasses import replace

import numpy as np

from delta.analysis.preprocessing import Preprocessing
from delta.model.channels import Indices
from delta.physics.averages import mean_power
from delta.results.samples.question import Question
from delta.results.samples.sample_spectra import compute_auto_power
from delta.spectral.broadband import running_median
from delta.spectral.signal import Floats

# A filter is also tried between the bins, since its pass band may be narrower than one.
POINTS_PER_BIN = 9
# Without samples, a wavelet step is taken to have removed what lies this far below the level
# that a tenth of the bins exceed.
SHRUNK_BELOW = 0.1
SMOOTHING_REACH = 4


def filter_gain(question: Question, bins: range, power: Floats) -> Floats:
    """Return the gain in power as (channel, frequency), or with one row if all channels share it.

    `power` is each channel's mean auto-power in the `bins`, after the preprocessing.
    """
    gain = _linear_gain(question, bins)[None]
    if any(step.kind == "wavelet" for step in question.preprocess):
        own = len(question.snapshot.channels)
        gain = gain * _wavelet_gain(replace(question, reference=None), bins, power[:own])
    if question.reference is None:
        return gain
    # An outside signal passes none of the run's filters, but has no more than its rate allows.
    highest_hz = question.reference.highest_hz(question.bin_hz * question.stft.nfft)
    is_there = np.array(bins) * question.bin_hz <= highest_hz
    return np.vstack([np.broadcast_to(gain, (len(power) - 1, len(bins))), is_there])


def _linear_gain(question: Question, bins: range) -> Floats:
    """Return the response of the filters, including those of any decimation."""
    snapshot = question.snapshot
    steps = [step for step in question.preprocess if step.kind not in ("wavelet", "svd")]
    if not steps:
        return np.ones(len(bins))
    timebase = snapshot.timebase
    filters = Preprocessing.of(steps, timebase.fs, timebase.longest_chunk, "double")
    points = np.add.outer(np.array(bins), np.linspace(-0.5, 0.5, POINTS_PER_BIN))
    response = filters.power_response(points.ravel() * question.bin_hz / timebase.fs)
    gains = np.reshape(response or np.ones(points.size), points.shape)
    gain = gains[:, POINTS_PER_BIN // 2].copy()
    strongest = np.argmax(gains.max(axis=1))
    gain[strongest] = gains[strongest].max()
    return gain


def _wavelet_gain(question: Question, bins: range, power: Floats) -> Floats:
    """Measure what wavelet shrinkage passed, which depends on each channel's signal."""
    channels: Indices = np.flatnonzero(np.isfinite(power[:, 0])).astype(np.int32)
    gain = np.ones(power.shape)
    if not question.snapshot.has_samples:
        level = SHRUNK_BELOW * np.quantile(power[channels], 0.9, axis=1, keepdims=True)
        gain[channels] = power[channels] > level
        return gain
    steps = [step for step in question.preprocess if step.kind != "wavelet"]
    unshrunk = replace(question, preprocess=steps)
    before = mean_power(compute_auto_power(unshrunk, question.windows, bins), power.shape)
    for channel in channels:
        share = power[channel] / np.where(before[channel] > 0, before[channel], np.inf)
        # A line survives where its surroundings do not, so the smoothing may only raise the share.
        gain[channel] = np.maximum(running_median(share, SMOOTHING_REACH), share).clip(max=1)
    return gain
