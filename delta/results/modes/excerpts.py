"""Reads those of a block's samples that its spectra say are worth searching for ridges."""

from itertools import groupby
from operator import itemgetter

import numpy as np

from delta.model.timebase import Span
from delta.physics import patterns
from delta.physics.chunk_spectra import (
    ChunkSpectra,
    channels_of_lines,
    places_of_bursts,
    reddest_channel,
)
from delta.physics.octaves import HOP, N_OCTAVES, NFFT, TOP_FLAT_BIN, Excerpts
from delta.physics.peaks import Integers, Points, joined
from delta.results.modes.reader import ModeReader

# Every channel is searched if a block has no more samples than this in all.
FEW_SAMPLES = 1_200_000
# Otherwise up to this many are for the slow lines, and this many for the fast ones.
LINE_CHANNELS = 3
# A line is slow if this octave has it, in which a segment lasts 1 ms at 500 kHz.
SLOW_OCTAVE = 2
# A line needs no channel if it is steady in a block of at least this many chunks.
MIN_STEADY_CHUNKS = 4
# Excerpts around single chunks add up to this many channels more, or are this many.
BURST_CHANNELS = 3
MIN_BURST_EXCERPTS = 8
BURST_OCTAVES = range(4)
# They reach this many samples beyond their chunk.
MARGIN_SAMPLES = 1024


def read_excerpts(
    reader: ModeReader, span: Span, spectra: ChunkSpectra, own: slice, lines: Points
) -> tuple[list[Excerpts], int]:
    """Return the excerpts of a span, and about how many channels they hold at any one time.

    `own` selects the block's chunks among the `spectra`, and `lines` are the peaks in those.
    """
    search = reader.search
    channels = np.flatnonzero(np.isfinite(spectra.usual[:, 0]))
    if not len(channels):
        return [], 0
    if (
        len(channels) * span.n_samples <= FEW_SAMPLES
        or len(channels) <= LINE_CHANNELS + BURST_CHANNELS
    ):
        return [_whole(reader, span, spectra, channels, range(N_OCTAVES))], len(channels)
    lobe = search.segmenting.lobe
    lines = _without_steady_lines(reader, span, lines, own.stop - own.start)
    is_slow = lines["frequency"] < (TOP_FLAT_BIN - 4) * reader.fs / (NFFT << SLOW_OCTAVE)
    reddest = reddest_channel(spectra.usual, lobe)
    slow = channels_of_lines(spectra, lobe, lines[is_slow], [reddest], LINE_CHANNELS)
    excerpts = [_whole(reader, span, spectra, slow, range(SLOW_OCTAVE, N_OCTAVES))]
    fast = channels_of_lines(spectra, lobe, lines[~is_slow], [], LINE_CHANNELS)
    if len(fast):
        excerpts.append(_whole(reader, span, spectra, fast, range(SLOW_OCTAVE)))

    chunk_size = reader.snapshot.timebase.chunk_size
    length = min(chunk_size + 2 * MARGIN_SAMPLES, span.n_samples)
    count = max(BURST_CHANNELS * span.n_samples // length, MIN_BURST_EXCERPTS)
    places = places_of_bursts(spectra, own, search.bands, count)
    grid = HOP << BURST_OCTAVES[-1]
    signals, firsts = [], []
    for chunk, group in groupby(places, itemgetter(0)):
        wanted = round((spectra.start_s[chunk] - span.start_s) * reader.fs) - MARGIN_SAMPLES
        first = int(np.clip(wanted, 0, span.n_samples - length)) // grid * grid
        part = Span(span.first_sample + first, length, span.start_s + first / reader.fs)
        signals.append(reader.signal(part, np.array([channel for _, channel in group]), span))
        firsts += [first] * len(signals[-1])
    if places:
        rows = np.array([channel for _, channel in places])
        background = search.background(spectra, rows)
        excerpts.append(
            Excerpts(np.vstack(signals), rows, np.array(firsts), background, BURST_OCTAVES)
        )
    return excerpts, LINE_CHANNELS + BURST_CHANNELS


def _without_steady_lines(reader: ModeReader, span: Span, lines: Points, n_chunks: int) -> Points:
    """Drop the lines that keep their frequency and their size, of which spectrograms tell no more.

    Spectrograms take most of the search's time, and pick-up is there in every block.
    """
    bin_hz = reader.search.bin_hz
    lines = lines[np.argsort(lines["frequency"])]
    groups = np.split(lines, np.flatnonzero(np.diff(lines["frequency"]) > bin_hz) + 1)
    lasting = {
        number: line[np.argmax(line["prominence"])]
        for number, line in enumerate(groups)
        if len(line) >= max(n_chunks, MIN_STEADY_CHUNKS)
        and np.ptp(line["frequency"]) < bin_hz / 2
        and line["frequency"][0] > patterns.LOWEST_STEADY * reader.fs
    }
    if not lasting:
        return lines
    channels = np.unique([point["channel"] for point in lasting.values()])
    signals = dict(zip(channels, reader.signal(span, channels), strict=True))
    steady = {
        number
        for number, point in lasting.items()
        if patterns.is_steady(signals[point["channel"]], point["frequency"] / reader.fs)
    }
    return joined([line for number, line in enumerate(groups) if number not in steady])


def _whole(
    reader: ModeReader, span: Span, spectra: ChunkSpectra, channels: Integers, octaves: range
) -> Excerpts:
    background = reader.search.background(spectra, channels)
    return Excerpts(reader.signal(span, channels), channels, 0 * channels, background, octaves)
