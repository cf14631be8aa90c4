"""One HTML file for the logbook. It has no script, and fetches nothing."""

import base64
import json
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from delta.errors import InputError
from delta.model.version import __version__
from delta.results.listing import ledger_rows
from delta.results.provenance import provenance
from delta.results.throughput import bottleneck
from delta.runtime.files import atomic_output
from delta.runtime.progress import ProgressCallback
from delta.view.catalogue import GROUPS, panel_or_reason
from delta.view.context import ViewContext
from delta.view.image_files import encoded
from delta.view.matplotlib_figure import figure_of
from delta.view.overview import mode_band, mode_table
from delta.view.panels import Panel
from delta.view.progress import progress_of

DPI = 110
AS_JSON = ("config", "source_attributes", "software")


class Picture(NamedTuple):
    title: str
    png: str | None  # in base64
    lacking: list[str]


def write_report(
    scene: ViewContext, path: Path, report: ProgressCallback = lambda _done, _total: None
) -> None:
    with atomic_output(path) as partial:
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        template = files("delta.view").joinpath("report.html").read_text("utf-8")
        partial.write_text(
            environment.from_string(template).render(_content(scene, report)), "utf-8"
        )


def _content(scene: ViewContext, report: ProgressCallback) -> dict[str, Any]:
    run, about = scene.run, provenance(scene.run)
    focus, why = _focus(scene)
    maps = list(GROUPS["maps"])
    broad = [] if why is None else [(scene, maps[:3])]
    sections: dict[str, list[tuple[ViewContext, list[str]]]] = {
        "shot": [(scene, ["spectrogram"]), (scene, ["traces"])],
        "focus": [(focus, maps[:3]), (focus, maps[3:]), (focus, [*GROUPS["pair"]])],
        "broad": broad,
        "analyses": [(scene.choosing(analysis=o.name), ["result"]) for o in run.record.outputs],
        "ledger": [(scene, ["fates"]), (scene, ["bad_channels"])],
        "timing": [(scene, ["queue", "stft"]), (scene, ["ranks"])],
    }
    pictures: dict[str, list[Picture]] = {name: [] for name in sections}
    wanted = [(name, *each) for name, section in sections.items() for each in section]
    for done, (name, seen, views) in enumerate(wanted, 1):
        pictures[name].append(_picture(seen, views))
        report(done, len(wanted))
    found = bottleneck(list(run.entries.values()))
    return {
        "about": about,
        "progress": progress_of(scene),
        "modes": mode_table(scene.modes) if _modes_known(scene) else None,
        "focus": why,
        "pictures": pictures,
        "ledger": ledger_rows(run.ledger(scene.state)),
        "bottleneck": found and found.explanation,
        "details": {
            key: json.dumps(json.loads(about[key]), indent=2, ensure_ascii=False) for key in AS_JSON
        },
        "version": __version__,
    }


def _modes_known(scene: ViewContext) -> bool:
    try:
        return bool(scene.modes.sizes["mode"])
    except InputError:  # the spectrogram's place says why
        return False


def _focus(scene: ViewContext) -> tuple[ViewContext, str | None]:
    """Unless a window or a band is chosen, the strongest mode."""
    choice = scene.choice
    if choice.time_s or choice.band_hz or not _modes_known(scene):
        return scene, None
    mode = scene.modes.isel(mode=0)
    frequency, time_s = mode["frequency"].item(), (mode["start"].item(), mode["end"].item())
    focus = scene.choosing(time_s=time_s, band_hz=mode_band(scene, frequency))
    if choice.ref is None and scene.sole_ref is None:
        focus = focus.choosing(ref=mode["channel"].item())
    return focus, f"The strongest mode, at {frequency / 1e3:.2f} kHz"


def _picture(scene: ViewContext, views: Iterable[str]) -> Picture:
    found = [panel_or_reason(scene, name) for name in views]
    panels = [panel for panel in found if isinstance(panel, Panel)]
    png = base64.b64encode(encoded(figure_of(panels), "png", DPI)).decode() if panels else None
    lacking = list(dict.fromkeys(each for each in found if isinstance(each, str)))
    return Picture("; ".join(panel.title for panel in panels), png, lacking)
