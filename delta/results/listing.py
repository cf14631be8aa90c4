"""What `runs` and `status` say."""

from collections import defaultdict
from contextlib import closing
from typing import Any

import msgspec

from delta.errors import StoreError
from delta.model.chunkset import ChunkSet
from delta.results.run import Run
from delta.results.throughput import stage_seconds
from delta.storage import store_at
from delta.storage.ledger import Entry, count_fates, format_counts

Summary = dict[str, Any]

RUN_COLUMNS = ("RUN", "SHOT", "STARTED", "STATUS", "CHUNKS", "ANALYSES")
MAX_NAMES = 12


def summarise(run: Run, *, with_ledger: bool = False) -> Summary:
    summary = {
        "run_id": run.id,
        "shot": run.shot,
        "started": run.started.astimezone().isoformat(timespec="seconds"),
        "status": run.status,
        "reason": run.reason,
        "counts": run.counts,
        "analyses": run.analyses,
    }
    return summary | {"ledger": msgspec.to_builtins(run.ledger)} if with_ledger else summary


def list_runs(where: str) -> list[Summary]:
    """Oldest first. A run that cannot be read is listed last, and hides no other."""
    readable, others = [], []
    with closing(store_at(where)) as store:
        for run_id in store.run_ids():
            try:
                run = Run(store, run_id)
                readable.append((run.started, summarise(run)))
            except StoreError as error:
                others.append(unreadable(run_id, error))
    return [summary for _, summary in sorted(readable, key=lambda each: each[0])] + others


def unreadable(run_id: str, error: StoreError) -> Summary:
    return {"run_id": run_id, "status": "unreadable", "reason": str(error)}


def run_row(summary: Summary) -> tuple[str, ...]:
    if "counts" not in summary:
        return summary["run_id"], "-", "-", summary["status"], "-", summary["reason"]
    counts = summary["counts"]
    return (
        summary["run_id"],
        "-" if summary["shot"] is None else summary["shot"],
        summary["started"][:19].replace("T", " "),
        summary["status"],
        f"{counts['stored']}/{sum(counts.values())}",
        ", ".join(summary["analyses"]),
    )


def status_rows(run: Run) -> list[tuple[str, str]]:
    ledger, reason = run.ledger, run.reason
    rows = [
        ("run", run.id if run.shot is None else f"{run.id}, shot {run.shot}"),
        ("status", f"{run.status}: {reason}" if reason else run.status),
        ("ledger", format_counts(count_fates(ledger, len(ledger)))),
    ]
    return rows + ledger_rows(ledger)


def ledger_rows(ledger: list[Entry]) -> list[tuple[str, str]]:
    rows, fates = [], defaultdict(list)
    for entry in ledger:
        fates[entry.fate, entry.reason].append(entry.chunk)
    for (fate, why), chunks in fates.items():
        rows.append(
            (fate, ChunkSet.of(*chunks).in_words(len(chunks)) + (f": {why}" if why else ""))
        )
    return rows + _bad_channel_rows(ledger) + _timing_rows(ledger)


def _bad_channel_rows(ledger: list[Entry]) -> list[tuple[str, str]]:
    chunks_of = defaultdict(list)
    for entry in ledger:
        for name, reasons in entry.bad_channels.items():
            for reason in reasons:
                chunks_of[reason, name].append(entry.chunk)
    names_of = defaultdict(list)
    for (reason, name), chunks in chunks_of.items():
        names_of[reason, tuple(chunks)].append(name)
    return [
        (
            reason,
            (", ".join(names) if len(names) <= MAX_NAMES else f"{len(names)} channels")
            + f" in {ChunkSet.of(*when)}",
        )
        for (reason, when), names in names_of.items()
    ]


def _timing_rows(ledger: list[Entry]) -> list[tuple[str, str]]:
    means = [f"{stage} {1e3 * seconds:.0f} ms" for stage, seconds in stage_seconds(ledger).items()]
    return [("a chunk took", ", ".join(means))] if means else []
