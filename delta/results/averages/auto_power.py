"""Read a run's auto-power, for the map of band power."""

from itertools import chain

import xarray as xr

from delta.analysis.summary import POWER, SUMMARY
from delta.physics.averages import mean_power
from delta.physics.maps import power_map
from delta.physics.usable_bins import UsableBins
from delta.results.averages.filter_gain import filter_gain
from delta.results.averages.window_parts import (
    divide_windows,
    map_stored_chunks,
)
from delta.results.samples.question import Question
from delta.results.samples.sample_spectra import compute_auto_power
from delta.spectral.cross import all_bins
from delta.spectral.signal import Floats


def read_power_map(question: Question) -> xr.DataArray:
    """Map each channel's mean power in a band, over the question's time windows."""
    snapshot = question.snapshot
    output = snapshot.summary[POWER]
    summary_nfft = snapshot.record.summary_segmenting.nfft
    is_stored = question.accepts_stored(summary_nfft)
    if is_stored:
        question = question.with_nfft(summary_nfft)
    parts = divide_windows(question, [output] if is_stored else [])
    band = question.bins()
    bins = all_bins(question.stft.nfft)  # Any of them may leak into the band.

    def read(chunk: int) -> tuple[Floats, int]:
        return snapshot.auto_power(chunk), question.segments_of(chunk).n_segments

    blocks = chain(
        map_stored_chunks(snapshot, parts.stored, [output], read, 2 * output.nbytes),
        compute_auto_power(question, parts.computed, bins),
    )
    power = mean_power(blocks, (len(snapshot.channels), len(bins)))
    gain = filter_gain(question, bins, power)
    spectra = UsableBins(bins, power, gain, question.stft_window, question.segmenting.lobe)
    result = power_map(spectra, band, snapshot.channels, question.bin_hz, snapshot.signal_unit)
    return result.assign_attrs(parts.attributes(question, SUMMARY, band))
