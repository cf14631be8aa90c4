"""Describe runs and their ledgers, as the commands `runs` and `status` print them."""

from collections import defaultdict
from contextlib import closing
from typing import Any

import msgspec

from delta.errors import StoreError
from delta.model.chunkset import ChunkSet
from delta.model.formatting import format_chunk_count
from delta.results.bad_channels import (
    MAX_SPANS,
    chunks_without_plasma,
    find_faults,
    format_spans,
    spans_of,
)
from delta.results.run import Run, health_of, snapshot_of
from delta.results.snapshot import RunSnapshot
from delta.results.throughput import stage_seconds
from delta.storage import store_at
from delta.storage.ledger import Entry, format_counts

# The main facts of a run, ready to be written as JSON.
Summary = dict[str, Any]

RUN_COLUMNS = ("RUN", "SHOT", "STARTED", "STATUS", "CHUNKS", "SAMPLES", "ANALYSES")
# A line names this many groups of channels that are bad at different times.
MAX_GROUPS = 8


def summarise(run: Run, *, with_ledger: bool = False) -> Summary:
    """Return the main facts of a run, ready to be written as JSON."""
    health = health_of(run)
    summary = {
        "run_id": run.id,
        "shot": run.shot,
        "started": run.started.astimezone().isoformat(timespec="seconds"),
        "status": health.status,
        "reason": health.reason,
        "counts": health.counts,
        "analyses": run.analyses,
        "has_samples": run.has_samples,
    }
    if not with_ledger:
        return summary
    snapshot = snapshot_of(run)
    return summary | {
        "remarks": snapshot.record.header.remarks,
        "bad_channels": [
            {"channel": name, "reason": fault.reason, "time_s": fault.spans_s}
            for fault in find_faults(snapshot)
            for name in fault.channels
        ],
        "ledger": msgspec.to_builtins(health.ledger),
    }


def summarise_unreadable(run_id: str, error: StoreError) -> Summary:
    """Return what stands in a list of runs for one that cannot be read."""
    return {"run_id": run_id, "status": "unreadable", "reason": str(error)}


def list_runs(where: str) -> list[Summary]:
    """Summarise the runs in a folder or at a MongoDB URI, the oldest first.

    A run that cannot be read is listed last, and hides no other.
    """
    readable = []
    unreadable = []
    with closing(store_at(where)) as store:
        for run_id in store.run_ids():
            try:
                run = Run(store, run_id)
                readable.append((run.started, summarise(run)))
            except StoreError as error:
                unreadable.append(summarise_unreadable(run_id, error))
    readable.sort(key=lambda dated: dated[0])
    return [summary for _, summary in readable] + unreadable


def run_row(summary: Summary) -> tuple[str, ...]:
    """Return a run's cells in the table whose headings are `RUN_COLUMNS`."""
    if "counts" not in summary:
        return summary["run_id"], "-", "-", summary["status"], "-", "-", summary["reason"]
    counts = summary["counts"]
    return (
        summary["run_id"],
        "-" if summary["shot"] is None else summary["shot"],
        summary["started"][:19].replace("T", " "),
        summary["status"],
        f"{counts['stored']}/{sum(counts.values())}",
        "yes" if summary["has_samples"] else "no",
        ", ".join(summary["analyses"]),
    )


def status_rows(run: Run) -> list[tuple[str, str]]:
    """Return the label and the text of each line that the command `status` prints."""
    health = health_of(run)
    ledger = health.ledger
    snapshot = snapshot_of(run)
    origin = snapshot.record.origin
    return [
        ("run", run.id if run.shot is None else f"{run.id}, shot {run.shot}"),
        *([("origin", str(origin))] if origin else []),
        ("status", health.describe()),
        ("ledger", format_counts(health.counts)),
        ("samples", _describe_samples(run, ledger)),
        *ledger_rows(snapshot, ledger),
    ]


def _describe_samples(run: Run, ledger: list[Entry]) -> str:
    """Return of how many chunks a run has the samples, or say that it keeps none."""
    holder = snapshot_of(run).record.holder
    if run.has_samples:
        n_kept = sum(entry.checksum is not None for entry in ledger)
        kept = f"kept by run {holder.run_id}" if holder else "kept"
        return f"{kept} for {n_kept} of {format_chunk_count(len(ledger))}"
    if holder:
        return f"gone with run {holder.run_id}, which kept them"
    return "not kept in format 1" if run.format_version == 1 else "not kept"


def ledger_rows(snapshot: RunSnapshot, ledger: list[Entry]) -> list[tuple[str, str]]:
    """Return labelled lines on the chunks' fates, the source, the bad channels and mean times."""
    chunks_by_fate = defaultdict(list)
    for entry in ledger:
        chunks_by_fate[entry.fate, entry.reason].append(entry.chunk)
    rows: list[tuple[str, str]] = []
    for (fate, reason), chunks in chunks_by_fate.items():
        text = ChunkSet.of(*chunks).in_words(len(chunks))
        rows.append((fate, f"{text}: {reason}" if reason else text))
    rows += [("remark", remark) for remark in snapshot.record.header.remarks]
    rows += _bad_channel_rows(snapshot)
    means = [f"{stage} {1e3 * seconds:.0f} ms" for stage, seconds in stage_seconds(ledger).items()]
    if means:
        rows.append(("a chunk took", ", ".join(means)))
    return rows


def _bad_channel_rows(snapshot: RunSnapshot) -> list[tuple[str, str]]:
    """Return a line for the times without plasma, and one for each reason to distrust channels."""
    rows = []
    if empty := chunks_without_plasma(snapshot):
        when = f"{ChunkSet.of(*empty)} ({format_spans(spans_of(snapshot, empty))})"
        rows.append(("no plasma", f"the signal is low in {when}"))
    faults_by_reason = defaultdict(list)
    for fault in find_faults(snapshot):
        faults_by_reason[fault.reason].append(fault)
    for reason, faults in faults_by_reason.items():
        faults.sort(key=lambda fault: -len(fault.chunks))
        texts = [
            f"{fault.who} in {fault.chunks.in_words(MAX_SPANS)} ({fault.when})"
            for fault in faults[:MAX_GROUPS]
        ]
        if n_more := sum(len(fault.channels) for fault in faults[MAX_GROUPS:]):
            texts.append(f"and {n_more} more, which --json lists")
        rows.append((reason, "; ".join(texts)))
    return rows
