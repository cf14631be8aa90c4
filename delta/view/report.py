"""Write a report on a run as one HTML file, which has no script and fetches nothing."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from delta.model.version import __version__
from delta.physics.modes import ModeList
from delta.results.briefing import brief
from delta.results.listing import ledger_rows
from delta.results.provenance import provenance
from delta.results.throughput import bottleneck
from delta.runtime.files import atomic_output
from delta.runtime.progress import ProgressCallback
from delta.view.catalogue import GROUPS, applies, found_or_reason
from delta.view.context import ViewContext
from delta.view.overview import mode_selection
from delta.view.report_lists import channels_of_events, list_events, list_modes
from delta.view.report_pictures import Picture, PictureRequest
from delta.view.run_progress import describe_progress

# These parts of the provenance are JSON, which the report indents.
JSON_PROVENANCE = ("config", "source_attributes", "software")
TIME_VIEWS = ["spectrogram", "traces"]
MAP_VIEWS = ["power_map", "coherence_map", "velocity_map"]
IMAGE_VIEWS = ["coherence_image", "phase_image", "correlation_image"]


def write_report(
    context: ViewContext, path: Path, on_progress: ProgressCallback = lambda _done, _total: None
) -> None:
    """Write the report on a run. `on_progress` is called after each picture is drawn."""
    # The file is opened first, so that a bad path is refused before the slow drawing starts.
    with atomic_output(path) as partial:
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        source = files("delta.view").joinpath("report.html").read_text("utf-8")
        page = environment.from_string(source).render(_template_values(context, on_progress))
        partial.write_text(page, "utf-8")


def _template_values(context: ViewContext, on_progress: ProgressCallback) -> dict[str, Any]:
    """Return all that report.html shows, by the names that it uses."""
    snapshot = context.snapshot
    origin = provenance(snapshot)
    modes = found_or_reason(lambda: context.mode_list)
    events = found_or_reason(lambda: context.event_list)
    mode_listing, event_listing = list_modes(context, modes), list_events(context, events)
    close_ups = mode_listing.close_ups | event_listing.close_ups
    focus, mode_heading = _focus_on_strongest_mode(context, modes)
    whole_shot = context.with_options(time_s=None, band_hz=None)
    is_zoomed = context.options != whole_shot.options
    with_tracks = whole_shot.with_options(overlay=not isinstance(modes, str))
    with_events = whole_shot.with_options(overlay=not isinstance(events, str))
    if context.options.ref is None and context.options.cmp is None:
        with_events = with_events.with_options(**channels_of_events(events))
    analyses = [context.with_options(analysis=output.name) for output in snapshot.record.outputs]
    sections: dict[str, list[PictureRequest]] = {
        "modes": [PictureRequest(with_tracks, ["spectrogram"], focus.options, close_ups)],
        "events": [PictureRequest(with_events, ["traces"], context.options, close_ups)],
        "structure": _if_it_applies(context, "mode_structure"),
        "others": _if_it_applies(context, "other_runs") + _if_it_applies(context, "n_spectrogram"),
        "scores": _if_it_applies(context, "scores"),
        "focus": [
            *(PictureRequest(context, [view]) for view in TIME_VIEWS if is_zoomed),
            PictureRequest(focus, MAP_VIEWS),
            PictureRequest(focus, IMAGE_VIEWS),
            PictureRequest(focus, list(GROUPS["pair"])),
        ],
        "whole_shot": [PictureRequest(context, MAP_VIEWS)] if mode_heading else [],
        "analyses": [PictureRequest(analysis, ["result"]) for analysis in analyses],
        "ledger": [PictureRequest(context, [view]) for view in ("fates", "bad_channels")],
        "timing": [PictureRequest(context, views) for views in (["queue", "stft"], ["ranks"])],
        **{name: [close_up.request] for name, close_up in close_ups.items()},
    }
    pictures: dict[str, list[Picture]] = {section: [] for section in sections}
    to_draw = [(section, request) for section in sections for request in sections[section]]
    for n_done, (section, request) in enumerate(to_draw, 1):
        pictures[section].append(request.draw())
        on_progress(n_done, len(to_draw))
    slowest = bottleneck(list(snapshot.entries.values()))
    return {
        "provenance": origin,
        "progress": describe_progress(context),
        "briefing": brief(snapshot, context.health, modes, events),
        "is_complete": context.health.status == "complete",
        "remarks": snapshot.record.header.caveats,
        "modes": mode_listing,
        "events": event_listing,
        "mode_heading": mode_heading,
        "pictures": pictures,
        "ledger": ledger_rows(snapshot, context.health.ledger),
        "bottleneck": slowest and slowest.explanation,
        "details": {
            key: json.dumps(json.loads(origin[key]), indent=2, ensure_ascii=False)
            for key in JSON_PROVENANCE
        },
        "version": __version__,
    }


def _if_it_applies(context: ViewContext, view: str) -> list[PictureRequest]:
    return [PictureRequest(context, [view])] if applies(context, view) else []


def _focus_on_strongest_mode(
    context: ViewContext, found: ModeList | str
) -> tuple[ViewContext, str | None]:
    """Return a context that selects the strongest mode, and a heading that names it.

    If the user has selected a window or a band, or there is nothing but pick-up, return the same
    context and no heading.
    """
    options = context.options
    listed = [] if isinstance(found, str) else found.modes
    mode = next((mode for mode in listed if mode.label == "mode"), None)
    if options.time_s or options.band_hz or mode is None:
        return context, None
    focus = context.with_options(**mode_selection(context, mode))
    if options.ref is None and context.snapshot.analysis_ref is None:
        focus = focus.with_options(ref=mode.channel)
    return focus, f"The strongest mode, at {mode.frequency / 1e3:.2f} kHz"
