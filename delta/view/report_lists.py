"""The report's lists of modes and events, and the close-ups that their rows lead to."""

from collections import Counter
from itertools import zip_longest
from typing import NamedTuple

from delta.physics.events.event_list import KINDS, EventList
from delta.physics.mode_datasets import modes_dataset
from delta.physics.modes import ModeList
from delta.view.context import ViewContext
from delta.view.overlays import describe_event, describe_mode, event_zoom, mode_zoom
from delta.view.overview import event_table, mode_table
from delta.view.report_pictures import PictureRequest

MAX_MODE_CLOSE_UPS = 24
MAX_EVENT_CLOSE_UPS = 30
MAX_ROWS = 1000


class CloseUp(NamedTuple):
    """The zoomed picture of one mode or event."""

    caption: str
    request: PictureRequest


class Listing(NamedTuple):
    """A table of modes or events.

    Attributes
    ----------
    headings, rows
        The table's text. Each row is under the name of its close-up, such as "mode-0".
    close_ups
        The close-ups of those rows that have one, by name.
    note
        What the table leaves out, or why it is empty.
    """

    headings: list[str]
    rows: dict[str, list[str]]
    close_ups: dict[str, CloseUp]
    note: str


def list_modes(context: ViewContext, found: ModeList | str) -> Listing:
    """List a run's modes, or give the reason why they could not be looked for."""
    if isinstance(found, str) or not found.modes:
        return _empty(found)
    headings, cells = mode_table(modes_dataset(found, context.channels))
    rows = {f"mode-{i}": [str(i), *row] for i, row in enumerate(cells[:MAX_ROWS])}
    # A mode that locks matters most, however weak it is.
    by_interest = sorted(enumerate(found.modes), key=lambda each: each[1].locked_at is None)
    close_ups = {
        f"mode-{number}": CloseUp(
            describe_mode(number, mode),
            _request(context.with_options(**mode_zoom(context, mode)), "spectrogram"),
        )
        for number, mode in sorted(by_interest[:MAX_MODE_CLOSE_UPS])
    }
    note = _note(len(found.modes), f"the first {MAX_MODE_CLOSE_UPS}", len(close_ups), "modes")
    return Listing(["mode", *headings], rows, close_ups, note)


def list_events(context: ViewContext, found: EventList | str) -> Listing:
    """List a run's events, or give the reason why they could not be looked for."""
    if isinstance(found, str) or not found.events:
        return _empty(found)
    events = found.events
    headings, cells = event_table(found)
    rows = {f"event-{i}": [str(i), *row] for i, row in enumerate(cells[:MAX_ROWS])}
    by_size = sorted(range(len(events)), key=lambda number: -events[number].size)
    by_kind = ([i for i in by_size if events[i].kind == kind] for kind in KINDS)
    in_turn = [number for turn in zip_longest(*by_kind) for number in turn if number is not None]
    close_ups = {
        f"event-{number}": CloseUp(
            f"event {number}: {describe_event(events[number])}",
            _request(context.with_options(**event_zoom(context, events[number])), "traces"),
        )
        for number in sorted(in_turn[:MAX_EVENT_CLOSE_UPS])
    }
    which = f"{MAX_EVENT_CLOSE_UPS}, the largest of each kind,"
    note = _note(len(events), which, len(close_ups), "events")
    return Listing(["event", *headings], rows, close_ups, note)


def channels_of_events(found: EventList | str) -> dict[str, str]:
    """Return a `ref` and a `cmp` that show the two commonest kinds of event best, if any."""
    events = [] if isinstance(found, str) else found.events
    kinds = [kind for kind, _ in Counter(event.kind for event in events).most_common(2)]
    counts = (Counter(each.channel for each in events if each.kind == kind) for kind in kinds)
    names = dict.fromkeys(count.most_common(1)[0][0] for count in counts)
    return dict(zip(("ref", "cmp"), names, strict=False))


def _request(context: ViewContext, view: str) -> PictureRequest:
    return PictureRequest(context.with_options(overlay=True), [view], is_close_up=True)


def _empty(found: object) -> Listing:
    return Listing([], {}, {}, found if isinstance(found, str) else "None were found.")


def _note(count: int, which: str, n_close_ups: int, method: str) -> str:
    note = "A click on a row, or on its mark in the picture above, leads to its close-up."
    if count > n_close_ups:
        note += f" Only {which} of the {count} have one."
    if count > MAX_ROWS:
        note += f" The table ends after {MAX_ROWS} rows, and run.{method}() gives all."
    return note
