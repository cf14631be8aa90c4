"""Write a report on a run as one HTML file, which has no script and fetches nothing."""

import base64
import json
from collections.abc import Iterable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from delta.errors import DamageError, InputError
from delta.model.version import __version__
from delta.results.listing import ledger_rows
from delta.results.provenance import provenance
from delta.results.throughput import bottleneck
from delta.runtime.files import atomic_output
from delta.runtime.progress import ProgressCallback
from delta.view.catalogue import GROUPS, panel_or_reason
from delta.view.context import ViewContext, ViewOptions
from delta.view.image_files import encode_figure
from delta.view.matplotlib_figure import draw_figure
from delta.view.overview import mode_band, mode_table
from delta.view.panels import FREQUENCY_LABEL, Panel, in_khz
from delta.view.run_progress import describe_progress

DPI = 110
# These parts of the provenance are JSON, which the report indents.
JSON_PROVENANCE = ("config", "source_attributes", "software")
TIME_VIEWS = ["spectrogram", "traces"]
MAP_VIEWS = ["power_map", "coherence_map", "velocity_map"]
IMAGE_VIEWS = ["coherence_image", "phase_image", "correlation_image"]


class Picture(NamedTuple):
    """One or more views side by side, and the reasons why any is missing or not as asked for."""

    title: str
    png_base64: str | None  # None if no view could be drawn
    reasons: list[str]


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
    focus, mode_heading = _focus_on_strongest_mode(context)
    whole_shot = context.with_options(time_s=None, band_hz=None)
    analyses = [context.with_options(analysis=output.name) for output in snapshot.record.outputs]
    # Each section lists its pictures, as the context and the views of each.
    sections: dict[str, list[tuple[ViewContext, list[str]]]] = {
        "shot": [(whole_shot, [view]) for view in TIME_VIEWS],
        "focus": [
            *((context, [view]) for view in TIME_VIEWS if context.options != whole_shot.options),
            (focus, MAP_VIEWS),
            (focus, IMAGE_VIEWS),
            (focus, list(GROUPS["pair"])),
        ],
        "whole_shot": [(context, MAP_VIEWS)] if mode_heading else [],
        "analyses": [(analysis, ["result"]) for analysis in analyses],
        "ledger": [(context, ["fates"]), (context, ["bad_channels"])],
        "timing": [(context, ["queue", "stft"]), (context, ["ranks"])],
    }
    pictures: dict[str, list[Picture]] = {section: [] for section in sections}
    to_draw = [(section, picture) for section in sections for picture in sections[section]]
    for n_done, (section, picture) in enumerate(to_draw, 1):
        marked = focus.options if section == "shot" else None
        pictures[section].append(_draw_picture(*picture, marked))
        on_progress(n_done, len(to_draw))
    slowest = bottleneck(list(snapshot.entries.values()))
    return {
        "provenance": origin,
        "progress": describe_progress(context),
        "mode_table": mode_table(context.modes) if _has_modes(context) else None,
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


def _has_modes(context: ViewContext) -> bool:
    try:
        return bool(context.modes.sizes["mode"])
    except (InputError, DamageError):  # The report gives this reason in place of the spectrogram.
        return False


def _focus_on_strongest_mode(context: ViewContext) -> tuple[ViewContext, str | None]:
    """Return a context that selects the strongest mode, and a heading that names it.

    If the user has selected a window or a band, or there is no mode, return the same context and
    no heading.
    """
    options = context.options
    if options.time_s or options.band_hz or not _has_modes(context):
        return context, None
    mode = context.modes.isel(mode=0)
    frequency_hz = mode["frequency"].item()
    time_s = mode["start"].item(), mode["end"].item()
    focus = context.with_options(time_s=time_s, band_hz=mode_band(context, frequency_hz))
    if options.ref is None and context.analysis_ref is None:
        focus = focus.with_options(ref=mode["channel"].item())
    return focus, f"The strongest mode, at {frequency_hz / 1e3:.2f} kHz"


def _draw_picture(
    context: ViewContext, views: Iterable[str], marked: ViewOptions | None
) -> Picture:
    """Draw views side by side. Views against time may mark the window and band of other options."""
    outcomes = [panel_or_reason(context, name) for name in views]
    panels = [outcome for outcome in outcomes if isinstance(outcome, Panel)]
    reasons = [outcome for outcome in outcomes if isinstance(outcome, str)]
    reasons += [panel.warning for panel in panels if panel.warning]
    if not panels:
        return Picture("", None, reasons)
    if marked:
        panels = [_mark(panel, marked) for panel in panels]
    png = encode_figure(draw_figure(panels), "png", DPI)
    title = "; ".join(panel.title for panel in panels)
    return Picture(title, base64.b64encode(png).decode(), reasons)


def _mark(panel: Panel, options: ViewOptions) -> Panel:
    band_khz = in_khz(options.band_hz) if panel.y_label == FREQUENCY_LABEL else None
    return replace(panel, x_highlight=options.time_s, y_highlight=band_khz)
