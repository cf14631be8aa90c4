"""Searches again around faint bursts, in the channels that show each of them best."""

import numpy as np

from delta.model.timebase import Span
from delta.physics import patterns
from delta.physics.beams import burst_beam
from delta.physics.chunk_spectra import ChunkSpectra
from delta.physics.octaves import BURST_OCTAVES, Excerpts
from delta.physics.peaks import Floats, Integers, Points
from delta.physics.ridge_search import MIN_SCORE, WEAK_SCORE
from delta.physics.tracks import merge_ridges
from delta.results.modes.reader import ModeReader

# Each look reads every channel, so a block gets only this many.
MAX_LOOKS = 4
N_CHANNELS = 12
# The best of all channels lift noise too, so a burst that only they show needs this score.
CONFIRMED_SCORE = MIN_SCORE + 2
# A burst with peaks this far above the background is known well enough.
CLEAR_PROMINENCE = 40.0
# The search reaches this many samples beyond the burst, which may be no longer than that.
MARGIN_SAMPLES = 3072


def look_closer(
    reader: ModeReader,
    whole: Span,
    core: Span,
    spectra: ChunkSpectra,
    n_searched: int,
    ridges: list[Points],
) -> list[Points]:
    """Return more ridges of the faint bursts among those that `n_searched` channels have shown.

    The bursts must begin in `core`, and nothing outside `whole` is read.
    """
    has_others = np.isfinite(spectra.usual[:, 0]).sum() > n_searched
    margin_s = MARGIN_SAMPLES / reader.fs
    brief = [
        each for each in ridges if each["is_burst"][0] and len(each) * each["step"][0] < margin_s
    ]
    bursts = [
        burst
        for burst in merge_ridges(brief, WEAK_SCORE)
        if np.ptp(burst["time"]) < margin_s
        and np.median(burst["prominence"]) < CLEAR_PROMINENCE
        and (has_others or burst["score"].sum() >= MIN_SCORE)
        and core.start_s <= burst["time"][0] < core.end_s(reader.fs)
    ]
    # The most is to be gained for a burst that is just short of being listed, or just listed.
    bursts.sort(key=lambda burst: abs(np.log(burst["score"].sum() / MIN_SCORE)))
    return [ridge for burst in bursts[:MAX_LOOKS] for ridge in _look(reader, whole, spectra, burst)]


def _look(reader: ModeReader, whole: Span, spectra: ChunkSpectra, burst: Points) -> list[Points]:
    """Return the ridges of one burst: in its clearest channels if need be, and in their sum."""
    life = _around(reader, whole, burst, 0)
    span = _around(reader, whole, burst, MARGIN_SAMPLES)
    channels = _clearest_channels(reader, life, spectra, burst)
    signal = reader.signal(span, channels, whole)
    background = reader.search.background(spectra, channels)

    def search(signal: Floats, channels: Integers, background: Floats) -> list[Points]:
        excerpts = Excerpts(signal, channels, 0 * channels, background, range(BURST_OCTAVES))
        ridges = reader.search.ridges_in_samples([excerpts], reader.fs, span.start_s, N_CHANNELS)
        return [ridge for ridge in ridges if ridge["is_burst"][0] and _meet(ridge, burst)]

    ridges = []
    # A sum that is fitted to noise makes a ridge of it, so single channels must show the burst.
    if burst["score"].sum() < MIN_SCORE:
        ridges = search(signal, channels, background)
        if not (confirmed := merge_ridges(ridges, CONFIRMED_SCORE)):
            return []
        burst = confirmed[0]
        life = _around(reader, span, burst, 0)
    is_whole = np.isfinite(signal).all(axis=1)
    first = life.first_sample - span.first_sample
    beam = is_whole.sum() > 1 and burst_beam(
        signal[is_whole],
        reader.turns(span, burst),
        round(burst["window"].min() * reader.fs),
        slice(first, first + life.n_samples),
    )
    if beam:
        for ridge in search(beam.signal[None], channels[is_whole][[beam.row]], 0 * background[:1]):
            ridge["prominence"] = 1 + (ridge["prominence"] - 1) / beam.gain
            ridges.append(ridge)
    return ridges


def _around(reader: ModeReader, whole: Span, burst: Points, margin: int) -> Span:
    """Return the samples of a burst, and `margin` more on either side."""
    reach_s = burst["window"].min() / 2 + margin / reader.fs
    return whole.between(burst["time"][0] - reach_s, burst["time"][-1] + reach_s, reader.fs)


def _meet(ridge: Points, burst: Points) -> bool:
    """Return whether two ridges have a point in common."""
    is_same_time = np.abs(ridge["time"][:, None] - burst["time"]) <= ridge["step"][0]
    apart_hz = np.abs(ridge["frequency"][:, None] - burst["frequency"])
    return bool(np.any(is_same_time & (apart_hz < 1.5 * ridge["bin_hz"][0])))


def _clearest_channels(
    reader: ModeReader, life: Span, spectra: ChunkSpectra, burst: Points
) -> Integers:
    """Return the channels in which the power along a burst is highest, compared with the usual."""
    length = min(round(burst["window"].min() * reader.fs), life.n_samples)
    signal = reader.signal(life, reader.all_channels)
    amplitudes = patterns.demodulate(signal, reader.turns(life, burst), length, patterns.CENTRE)
    power = np.sum(np.abs(amplitudes[:, :, 0]) ** 2, axis=1)
    bins = np.rint(burst["frequency"] / reader.search.bin_hz).astype(int)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = power / spectra.usual[:, bins].mean(axis=1)
    return np.sort(np.argsort(-ratio)[:N_CHANNELS])  # A masked channel's NaN comes last.
