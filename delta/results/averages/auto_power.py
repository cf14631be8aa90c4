"""Read a run's auto-power, for the map of band power and the search for modes."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import xarray as xr

from delta.analysis.signal_info import bins_in_band
from delta.analysis.summary import POWER, SUMMARY
from delta.config.section import Interval
from delta.physics.averages import mean_power
from delta.physics.maps import power_map
from delta.physics.modes import ModeSearch
from delta.physics.usable_bins import UsableBins
from delta.results.averages.filter_gain import filter_gain
from delta.results.averages.window_parts import (
    divide_windows,
    map_stored_chunks,
    warn_of_missing_chunks,
)
from delta.results.samples.question import Question
from delta.results.samples.sample_spectra import compute_auto_power
from delta.results.snapshot import RunSnapshot
from delta.results.user_warnings import warn_user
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


def find_modes(
    snapshot: RunSnapshot, time_s: Interval | None, band_hz: Interval | None
) -> xr.Dataset:
    """List the modes in a time window whose mean frequency lies in a band. None means all."""
    chunks = snapshot.chunks_in(time_s)
    axis = snapshot.summary[POWER].axis
    bins_in_band(axis.span, axis.step, band_hz, "band_hz")  # This refuses a band with no bin.
    search = new_mode_search(snapshot, len(chunks))
    if not search.bands:
        warn_user(
            "too few frequencies pass the filters to tell a mode from its background: "
            "widen the pass band, or raise stft.nfft"
        )
    search_chunks(search, snapshot, chunks)
    modes = search.modes(snapshot.timebase, snapshot.signal_unit)
    low, high = band_hz or (0, np.inf)
    modes = modes.isel(mode=(low <= modes.frequency) & (modes.frequency <= high))
    missing = warn_of_missing_chunks(snapshot, chunks) if time_s else {}
    return modes.assign_attrs(run=snapshot.run_id, time_s=snapshot.span_s(chunks), **missing)


def new_mode_search(snapshot: RunSnapshot, n_chunks: int) -> ModeSearch:
    """Return an empty search for modes, set up for `n_chunks` chunks of a run's summary."""
    record = snapshot.record
    axis = snapshot.summary[POWER].axis
    power_gain = np.array(record.passed or np.ones(axis.count))
    return ModeSearch(snapshot.channels, record.summary_segmenting, axis.step, power_gain, n_chunks)


def search_chunks(search: ModeSearch, snapshot: RunSnapshot, chunks: Iterable[int]) -> None:
    """Add more chunks to a search for modes. They must come in rising order."""
    for chunk in snapshot.chunks_with(chunks, snapshot.summary[POWER]):
        search.add(snapshot.timebase, chunk, snapshot.auto_power(chunk))
