"""Views of the processor's work: Figs. 5 to 9 of Kube et al. (2020)."""

from dataclasses import replace

import numpy as np

from delta.errors import InputError
from delta.results.throughput import WORK_STAGES, bottleneck, chunk_times
from delta.view.context import ViewContext
from delta.view.panels import BLUE, GREEN, GREY, ORANGE, Bars, Layer, Panel

STAGE_COLOURS = {"queue": GREY, "stft": ORANGE, "kernels": BLUE, "store": GREEN}


def queue(scene: ViewContext) -> Panel:
    """Until a worker begins on the chunk."""
    done = chunk_times(scene.run.entries.values())
    return _by_chunk(
        scene,
        "queue",
        "Time in the queue",
        [(p.arrived, p.begun - p.arrived, p.chunk) for p in done],
    )


def stft(scene: ViewContext) -> Panel:
    entries = scene.run.entries.values()
    spans = [(t.start, t.seconds, e.chunk) for e in entries for t in e.timings if t.stage == "stft"]
    return _by_chunk(scene, "stft", "STFT time", spans)


def ranks(scene: ViewContext) -> Panel:
    entries = list(scene.run.entries.values())
    layers: list[Layer] = []
    for stage in WORK_STAGES:
        spans = [
            (t.start, t.seconds, t.rank) for e in entries for t in e.timings if t.stage == stage
        ]
        layers += [_bars(scene, stage, spans)] if spans else []
    found = bottleneck(entries)
    note = f"bottleneck: {found.name}" if found else ""
    return _panel(scene, "Each rank's activity", "rank", layers, note)


def _by_chunk(
    scene: ViewContext, stage: str, title: str, spans: list[tuple[float, float, int]]
) -> Panel:
    bars = replace(_bars(scene, stage, spans), label="")
    note = "median {:,.1f} ms, longest {:,.1f} ms".format(
        *np.percentile(1e3 * bars.length, [50, 100])
    )
    return _panel(scene, title, "chunk", [bars], note)


def _bars(scene: ViewContext, stage: str, spans: list[tuple[float, float, int]]) -> Bars:
    first = _wall(scene)[0]
    start, seconds, y = np.array(spans, float).reshape(-1, 3).T
    return Bars(start - first, seconds, y, stage, STAGE_COLOURS[stage])


def _panel(scene: ViewContext, title: str, y_label: str, layers: list[Layer], note: str) -> Panel:
    first, last = _wall(scene)
    return Panel(
        title=title,
        x_label="wall time since the first chunk came [s]",
        y_label=y_label,
        layers=layers,
        note=note,
        x_range=(0, last - first),
        is_y_whole=True,
    )


def _wall(scene: ViewContext) -> tuple[float, float]:
    if not (done := chunk_times(scene.run.entries.values())):
        raise InputError(f"run {scene.run.run_id} has analysed no chunk: wait for one")
    return min(done).arrived, done[-1].finished
