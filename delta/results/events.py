"""Finds all events of a stored run, and selects from them."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from delta.config.server_settings import DIIID_DEVICES
from delta.errors import InputError, suggest
from delta.physics.equilibrium.series import surfaces_at
from delta.physics.events.by_flux import by_flux, machine_of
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
    source = "samples" if snapshot.has_samples else "summary"
    if snapshot.attachment is None:
        return EventList(events, reader.screen.unit, source)
    placed = [_with_surface(event, snapshot) for event in events]
    return EventList(placed, reader.screen.unit, source, has_surfaces=True)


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
        **({"psi_n": "1", "q": "1"} if found.has_surfaces else {}),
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
    device = snapshot.record.header.attributes.get("device")
    is_kstars = reader.screen.calibration and device not in DIIID_DEVICES
    positions = snapshot.channels.positions

    def classified(crash: Crash) -> list[Classified]:
        if snapshot.equilibrium is None:
            return classify(crash, positions, KSTAR if is_kstars else None)
        surfaces = surfaces_at(snapshot.equilibrium, crash.start_s)
        found = classify(crash, positions, machine_of(surfaces, positions[0]))
        return [by_flux(each, surfaces.psi_n(*positions)) for each in found]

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
        for each in classified(crash)
    ]


def _with_surface(event: Event, snapshot: RunSnapshot) -> Event:
    """Return an event with the surface of its inversion, or else of its deepest fall."""
    assert snapshot.equilibrium
    surfaces = surfaces_at(snapshot.equilibrium, event.time)
    R, z = np.array([event.R, event.z], float)
    if event.inversion_R is not None and not np.isnan(z):
        heights = snapshot.channels.positions[1]
        R, z = event.inversion_R, heights[np.nanargmin(abs(heights))]
    psi_n, q, _ = (float(each) for each in surfaces.coordinates(np.array(R), np.array(z)))
    return replace(event, psi_n=None if np.isnan(psi_n) else psi_n, q=None if np.isnan(q) else q)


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
