"""A run's modes and events as the page lists and marks them, with what a click on each selects."""

from delta.dashboard.plotly_figure import MARKER_CHARACTERS, Json
from delta.physics.events.event_list import EventList
from delta.physics.mode_datasets import modes_dataset
from delta.physics.modes import ModeList
from delta.results.detections import EVENT_NOUNS
from delta.view.context import ViewContext
from delta.view.overlays import (
    EVENT_STYLES,
    TRACK_STYLES,
    describe_event,
    describe_mode,
    event_zoom,
    whole_track,
)
from delta.view.overview import event_table, mode_extent, mode_table


def list_modes(context: ViewContext, found: ModeList) -> Json:
    """Return the table of the modes, and for each its mark and the options that a click selects."""
    headings, rows = mode_table(modes_dataset(found, context.channels))
    marks = []
    choices = []
    for number, mode in enumerate(found.modes):
        name, colour, style = TRACK_STYLES[mode.label]
        time_s, frequency_hz = whole_track(mode)
        marks.append(
            {
                "title": describe_mode(number, mode),
                "name": name,
                "colour": colour,
                "is_dashed": style == "dashed",
                "time_s": time_s,
                "hz": frequency_hz,
                "locks": mode.locked_at is not None,
            }
        )
        # The mean of all channels may not show a mode that is weak or local.
        choices.append(mode_extent(context, mode) | {"ref": mode.channel, "channel": mode.clearest})
    table = {"heads": headings, "rows": rows, "remarks": found.remarks}
    return table | {"marks": marks, "choices": choices}


def list_events(context: ViewContext, found: EventList) -> Json:
    """Return the same for the events."""
    headings, rows = event_table(found)
    marks = [
        {
            "title": describe_event(event),
            "name": EVENT_NOUNS[event.kind][0],
            "colour": EVENT_STYLES[event.kind][0],
            "symbol": MARKER_CHARACTERS[EVENT_STYLES[event.kind][1]],
            "at_s": event.time,
        }
        for event in found.events
    ]
    choices = [event_zoom(context, each) | {"at_s": each.time} for each in found.events]
    return {"heads": headings, "rows": rows, "marks": marks, "choices": choices}
