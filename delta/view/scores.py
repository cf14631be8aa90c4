"""The view of the scores that triage has given a run's chunks."""

import numpy as np

from delta.errors import InputError
from delta.results.snapshot import RunSnapshot
from delta.storage.ledger import is_withheld
from delta.view.context import ViewContext
from delta.view.panels import GREEN, GREY, SKY_BLUE, TIME_LABEL, Curve, CurveStyle, Layer, Panel
from delta.view.time_series import shot_span

# The axis is logarithmic if the highest score lies this many times as far above the lowest as the
# median does. A linear one would hide every weak event beside one crash.
LOG_FROM_FACTOR = 30
STYLES: dict[str, tuple[str, CurveStyle]] = {
    "arrived": (GREEN, "dot"),
    "to come": (GREY, "ring"),
    "unsent": (SKY_BLUE, "cross"),
}


def scores_of(snapshot: RunSnapshot) -> dict[int, float]:
    """Return each chunk's score that is known. A recorded shot's are known before it arrives."""
    ranking = snapshot.record.header.ranking
    entered = {i: entry.score for i, entry in snapshot.entries.items() if entry.score is not None}
    return dict(enumerate(ranking.scores if ranking else ())) | entered


def scores(context: ViewContext) -> Panel:
    """Plot each chunk's score along the shot, marked by whether the chunk has arrived."""
    snapshot = context.snapshot
    by_chunk = scores_of(snapshot)
    if not by_chunk:
        raise InputError(f"run {snapshot.run_id} has no scores: stream a shot with triage")
    ranking = snapshot.record.header.ranking

    def state(chunk: int) -> str:
        entry = snapshot.entries.get(chunk)
        if entry and entry.fate != "missing":
            return "unsent" if is_withheld(entry) else "arrived"
        return "unsent" if chunk in withheld else "to come"

    withheld = ranking.withheld if ranking else ()
    lowest, median, highest = np.quantile(list(by_chunk.values()), [0, 0.5, 1])
    is_log = bool(highest - lowest > LOG_FROM_FACTOR * (median - lowest))
    shift = np.ceil(1 - lowest) if is_log and lowest <= 0 else 0
    centres = np.array(snapshot.timebase.centres())
    layers: list[Layer] = []
    for label, (colour, style) in STYLES.items():
        if chunks := [chunk for chunk in sorted(by_chunk) if state(chunk) == label]:
            values = np.array([by_chunk[chunk] for chunk in chunks]) + shift
            tooltips = [f"chunk {chunk}: {by_chunk[chunk]:.3g}, {label}" for chunk in chunks]
            layers.append(Curve(centres[chunks], values, label, colour, style, tooltips=tooltips))
    return Panel(
        title=f"Triage by {ranking.method}" if ranking else "Triage",
        x_label=TIME_LABEL,
        y_label=f"score + {shift:g}" if shift else "score",
        layers=layers,
        x_range=context.options.time_s or shot_span(snapshot),
        shape="wide",
        is_y_log=is_log,
    )
