"""Each chunk's fate."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

Fate = Literal["stored", "skipped", "failed", "missing"]
# A chunk with one of these fates is not worked on again.
FINAL_FATES: tuple[Fate, ...] = ("stored", "skipped")


class Timing(Struct, frozen=True):
    """A stage of the work on one chunk."""

    stage: str  # queue, stft, kernels or store
    rank: int
    start: float  # Unix time
    seconds: float


class Entry(Struct, frozen=True):
    """One chunk in a run's ledger."""

    chunk: int
    fate: Fate
    reason: str | None = None
    # A failed chunk still has the results of its other analyses.
    failed_analyses: list[str] = []
    bad_channels: dict[str, list[str]] = {}  # channel name: reasons
    timings: list[Timing] = []
    # Those that did not run, since the chunk is quiet, outside their time, or too short.
    skipped_analyses: list[str] = []
    # Of several, those whose channels are NaN here. A resume tries again, unless they are live.
    absent_senders: list[str] = []

    def has(self, analysis: str) -> bool:
        lacks = analysis in self.failed_analyses or analysis in self.skipped_analyses
        return self.fate != "missing" and not lacks


def count_fates(entries: Iterable[Entry], n_chunks: int) -> dict[Fate, int]:
    counts: dict[Fate, int] = dict.fromkeys(get_args(Fate), 0)
    for entry in entries:
        counts[entry.fate] += 1
    counts["missing"] += n_chunks - sum(counts.values())
    return counts


def format_counts(counts: dict[Fate, int]) -> str:
    others = "".join(f", {n} {fate}" for fate, n in counts.items() if n and fate != "stored")
    return f"{counts['stored']} of {sum(counts.values())} chunks stored{others}"
