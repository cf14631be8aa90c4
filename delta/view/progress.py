"""A run's progress, rate and lag, in words."""

import time

from delta.model.formatting import format_bytes
from delta.results import throughput
from delta.storage.ledger import count_fates, format_counts
from delta.view.context import ViewContext


def progress_of(scene: ViewContext) -> dict[str, str]:
    run, is_running = scene.run, scene.is_running
    facts = {"progress": format_counts(count_fates(run.entries.values(), run.record.n_chunks))}
    if rate := throughput.rate(run, is_running=is_running):
        facts["rate"] = (
            f"{rate.chunks_per_s:.3g} chunks/s, {format_bytes(rate.bytes_per_s)}/s, "
            f"{rate.real_time_factor:.2g} x real time"
        )
    if (lag_s := throughput.lag_s(run, time.time() if is_running else None)) is not None:
        facts["lag"] = f"{lag_s:.1f} s behind real time" + ("" if is_running else " at the end")
    return facts
