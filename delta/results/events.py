"""Finds all events of a stored run, and selects from them."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from delta.errors import InputError, suggest
from delta.physics.events.classification import Classified, Machine, classify
from delta.physics.events.crashes import CONTEXT, MIN_FALL_SIGMAS, STEP_S, Crash, find_crashes
from delta.physics.events.event_list import KINDS, Event, EventList
from delta.physics.events.timing import Onset, clearest_channels, find_onset, timing_window
from delta.physics.events.trace import Trace
from delta.results.arguments import Windows, validate_windows
from delta.results.averages.window_parts import warn_of_missing_chunks
from delta.results.burst_events import find_burst_events
from delta.results.search_processes import map_in_processes, search_processes
from delta.results.snapshot import RunSnapshot
from delta.results.trace_reader import Section, TraceReader

if TYPE_CHECKING:
    import xarray as xr

KSTAR = Machine(major_radius=1.8, minor_radius=0.5)
# A burst this near a fall of the level belongs to it.
SAME_CRASH_S = 2e-3


def find_events(snapshot: RunSnapshot) -> EventList:
    """Search all stored chunks of a run, and return their events as plain data.

    The summary's trace gives the crashes. The samples, if there are any, then give their times.
    """
    reader = TraceReader(snapshot.with_arrays(), STEP_S)
    search = partial(_search_section, snapshot, reader)
    with search_processes(snapshot):
        found = map_in_processes(search, list(reader.sections(CONTEXT)), "finding events")
    falls = list(chain.from_iterable(found))
    times = np.array([event.time for event in falls])
    bursts = find_burst_events(snapshot, reader)
    bursts = [each for each in bursts if not np.any(np.abs(times - each.time) < SAME_CRASH_S)]
    events = sorted(falls + bursts, key=lambda event: event.time)
    return EventList(events, reader.screen.unit, "samples" if snapshot.has_samples else "summary")


def select_events(
    snapshot: RunSnapshot,
    found: EventList,
    time_s: Windows = None,
    kind: str | Sequence[str] | None = None,
) -> "xr.Dataset":
    """Return the events of some kinds that start in some time windows. See `Run.events`."""
    import xarray as xr

    kinds = validate_kinds(kind)
    windows = validate_windows(time_s)
    events = [event for event in found.events if event.kind in kinds]
    attributes: dict[str, object] = {"run": snapshot.run_id, "source": found.source}
    if windows:
        chunks = sorted({chunk for window in windows for chunk in snapshot.chunks_in(window)})
        attributes |= warn_of_missing_chunks(snapshot, chunks)
        events = [each for each in events if any(a <= each.time < b for a, b in windows)]

    def column(name: str, unit: str | None) -> xr.Variable:
        values = np.array([getattr(event, name) for event in events], float if unit else str)
        return xr.Variable("event", values, {"units": unit} if unit else {})

    units = {
        "time": "s",
        "time_error": "s",
        "kind": None,
        "size": found.unit,
        "inversion_R": "m",
        "channel": None,
        "R": "m",
        "z": "m",
    }
    return xr.Dataset({name: column(name, unit) for name, unit in units.items()}, attrs=attributes)


def validate_kinds(kind: str | Sequence[str] | None) -> Sequence[str]:
    """Return one kind of event or several as a list, or raise InputError. None means all."""
    if kind is None:
        return KINDS
    kinds = [str(each) for each in np.ravel(np.asarray(kind, object))]
    for each in kinds:
        if each not in KINDS:
            raise InputError(f"{each!r} is no kind of event: {suggest(each, KINDS)}")
    return kinds


def _search_section(snapshot: RunSnapshot, reader: TraceReader, section: Section) -> list[Event]:
    """Return the events that start in one section of the recording."""
    trace = reader.read(section, CONTEXT)
    from_s, to_s = (reader.time_of(section.span, point) for point in (section.first, section.stop))
    # Only KSTAR's radiometers come with a calibration.
    machine = KSTAR if reader.screen.calibration else None

    def onset_of(crash: Crash) -> Onset:
        rows = clearest_channels(crash)
        window = timing_window(crash, trace.step_s)
        if snapshot.has_samples:
            finest = reader.read_samples(section.span, rows, window)
        else:
            part = trace.between(*window)
            finest = Trace(part.values[rows], part.start_s, part.step_s)
        return find_onset(crash, finest, crash.change[rows])

    return [
        _describe(snapshot, each, onset_of(each.crash), reader.screen.normalise != "none")
        for crash in find_crashes(trace)
        if from_s <= crash.start_s < to_s
        for each in classify(crash, snapshot.channels.positions, machine)
    ]


def _describe(snapshot: RunSnapshot, found: Classified, onset: Onset, is_relative: bool) -> Event:
    """Return an event with the channel in which it falls furthest."""
    crash = found.crash
    scale = abs(crash.level) if is_relative else np.ones_like(crash.level)
    # The least fall that each channel surely has does not favour the noisiest one.
    with np.errstate(divide="ignore", invalid="ignore"):
        row = int(np.nanargmax((-crash.change - MIN_FALL_SIGMAS * crash.error) / scale))
    channel = snapshot.channels.streamed[row]
    return Event(
        time=onset.time_s,
        time_error=onset.error_s,
        kind=found.kind,
        size=float(-crash.change[row] / scale[row]),
        inversion_R=found.inversion_R,
        channel=channel.name,
        R=channel.R,
        z=channel.z,
    )
