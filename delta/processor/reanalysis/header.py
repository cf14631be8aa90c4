"""Applies a config's `source` to a stored run, as a generator applies it to a file."""

import logging
from typing import Any

from msgspec.structs import replace
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.messages import Header
from delta.model.timebase import Span, Timebase
from delta.sources.base import mean_over
from delta.sources.position_overrides import override_positions, with_toroidal_angles
from delta.storage.record import Record
from delta.storage.samples import StoredSamples
from delta.storage.selection import SampleSelection

log = logging.getLogger(__name__)


def select_header(origin: Record, held: StoredSamples, source: SourceSettings) -> Header:
    """Return the header of the channels and times that `source` selects from the run `origin`.

    `held` are that run's samples, which may be stored under the name of an earlier one.
    """
    header = origin.header
    if header.timebase.is_live:  # It may have grown since the origin was made from it.
        header = replace(header, timebase=held.record.header.timebase)
    if header.parts and source.channels is not None:
        raise InputError(
            f"source.channels cannot choose among the senders of run {origin.run_id}: remove it, "
            "and give the analyses a ref and a cmp"
        )
    header = header.with_channels(header.channels.select(source.channels, "source.channels"))
    header = replace(
        header,
        channels=with_toroidal_angles(
            override_positions(header.channels, source.positions), source.phi
        ),
        timebase=_select_times(origin, header.timebase, held, source),
        settings=source.as_streamed(),
    )
    if excess := header.limit_violation():
        raise InputError(f"run {origin.run_id} would give {excess}: change source.chunk_size")
    window_s = source.reference_window_s
    if window_s is None:
        return replace(header, reference=None)
    if header.reference and window_s == origin.settings.source.reference_window_s:
        return header  # These levels may come from times that the run did not keep.
    return replace(header, reference=_reference_levels(header, held, window_s))


def _select_times(
    origin: Record, whole: Timebase, held: StoredSamples, source: SourceSettings
) -> Timebase:
    """Return the selected time base. That of a live run stays live only if nothing is changed."""
    if not (source.time_s or source.max_chunks) and source.chunk_size == whole.chunk_size:
        return whole
    timebase = Timebase(whole.fs, source.chunk_size, whole.spans)
    timebase = timebase.between(source.time_s, "source.time_s").first_chunks(source.max_chunks)
    start_s, end_s = whole.extent_s
    if whole.is_live and held.record.end is None and timebase.stop_sample == whole.stop_sample:
        raise InputError(
            f"the live stream of run {origin.run_id} has not ended, and has come to {end_s:g} s: "
            "wait for its end, or give a source.time_s that ends before that"
        )
    is_new_window = source.time_s != origin.settings.source.time_s
    if source.time_s and is_new_window and not _covers(whole, source.time_s):
        log.warning("source.time_s is cut to the %g to %g s that the run has", start_s, end_s)
    return timebase


def _reference_levels(
    header: Header, held: StoredSamples, window_s: tuple[float, float]
) -> list[float | None]:
    """Return each channel's mean over the reference window, all of which must be stored."""
    key = "source.reference_window_s"
    whole = held.record.header.timebase
    if not _covers(whole, window_s):
        start_s, end_s = whole.extent_s
        raise InputError(
            f"{key} {list(window_s)} reaches beyond run {held.run_id}: choose times between "
            f"{start_s:g} and {end_s:g} s"
        )
    window = Timebase(whole.fs, header.timebase.chunk_size, whole.spans).between(window_s, key)
    selection = SampleSelection(held, replace(header, timebase=window))
    numbers = {span: chunk for chunk, span in enumerate(window.chunks())}
    if not all(selection.has(i) and not selection.absent_senders(i) for i in numbers.values()):
        raise InputError(
            f"run {held.run_id} lacks samples in {key} {list(window_s)}: choose other times"
        )

    def read(span: Span) -> NDArray[Any]:
        chunk = numbers[span]
        return selection.read_as_sent([chunk])[chunk].samples

    return mean_over(window, read)


def _covers(timebase: Timebase, window_s: tuple[float, float]) -> bool:
    """Return whether a window lies between the first and the last sample, to half a sample."""
    start_s, end_s = timebase.extent_s
    tolerance_s = 0.5 / timebase.fs
    return start_s - tolerance_s <= window_s[0] and window_s[1] <= end_s + tolerance_s
