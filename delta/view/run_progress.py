"""Describe a run's progress, rate and lag in words, for the dashboard and the report."""

import time

from delta.model.formatting import format_bytes
from delta.results import throughput
from delta.storage.ledger import format_counts
from delta.view.context import ViewContext


def describe_progress(context: ViewContext) -> dict[str, str]:
    """Return a phrase for "progress", and for "rate" and "lag" as soon as they are known."""
    snapshot = context.snapshot
    phrases = {"progress": format_counts(context.health.counts)}
    if rate := throughput.rate(snapshot, is_running=context.is_running):
        phrases["rate"] = (
            f"{rate.chunks_per_s:.3g} chunks/s, {format_bytes(rate.bytes_per_s)}/s, "
            f"{rate.real_time_factor:.2g} x real time"
        )
    lag_s = throughput.lag_s(snapshot, time.time() if context.is_running else None)
    if lag_s is not None:
        when = "" if context.is_running else " at the end"
        phrases["lag"] = f"{lag_s:.1f} s behind real time{when}"
    return phrases
