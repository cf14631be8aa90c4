"""Describe runs and their ledgers, as the commands `runs` and `status` print them."""

from collections import defaultdict
from datetime import UTC, datetime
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
from delta.results.briefing import brief
from delta.results.detections import read_stored
from delta.results.health import RunHealth
from delta.results.run import Run, health_of, snapshot_of
from delta.results.snapshot import RunSnapshot
from delta.results.throughput import stage_seconds
from delta.storage.ledger import Entry, format_counts

# The main facts of a run, ready to be written as JSON.
Summary = dict[str, Any]

# A line names this many groups of channels that are bad at different times.
MAX_GROUPS = 8


def summarise(run: Run, *, with_ledger: bool = False) -> Summary:
    """Return the main facts of a run, ready to be written as JSON."""
    snapshot = snapshot_of(run)
    health = snapshot.read_health()
    summary = summary_of(snapshot, health)
    if not with_ledger:
        return summary
    return summary | {
        "remarks": snapshot.record.header.caveats,
        "bad_channels": [
            {"channel": name, "reason": fault.reason, "time_s": fault.spans_s}
            for fault in find_faults(snapshot)
            for name in fault.channels
        ],
        "ledger": msgspec.to_builtins(health.ledger),
    }


def summary_of(snapshot: RunSnapshot, health: RunHealth) -> Summary:
    """Return the main facts of a run that has been read already."""
    record = snapshot.record
    return {
        "run_id": snapshot.run_id,
        "shot": record.header.shot,
        "started": format_start(record.started),
        "status": health.status,
        "reason": health.reason,
        "counts": health.counts,
        "analyses": [output.name for output in record.outputs],
        "has_samples": snapshot.has_samples,
    }


def format_start(started: float) -> str:
    """Return a Unix time as the local time in ISO 8601."""
    return datetime.fromtimestamp(started, UTC).astimezone().isoformat(timespec="seconds")


def summarise_unreadable(run_id: str, error: StoreError) -> Summary:
    """Return what stands in a list of runs for one that cannot be read."""
    return {"run_id": run_id, "status": "unreadable", "reason": str(error)}


def status_rows(run: Run) -> list[tuple[str, str]]:
    """Return the label and the text of each line that the command `status` prints."""
    health = health_of(run)
    ledger = health.ledger
    snapshot = snapshot_of(run)
    origin = snapshot.record.origin
    found = read_stored(snapshot)  # A search would take seconds.
    lines = brief(snapshot, health, *found) if found else []
    return [
        ("run", run.id if run.shot is None else f"{run.id}, shot {run.shot}"),
        *([("origin", str(origin))] if origin else []),
        ("status", health.describe()),
        ("ledger", format_counts(health.counts)),
        ("samples", _describe_samples(run, ledger)),
        *(("" if i else "in brief", line) for i, line in enumerate(lines)),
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
    rows += [("remark", remark) for remark in snapshot.record.header.caveats]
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
