"""Scores a run's bad channels against the planted faults."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from delta.bench.validation.verdicts import Verdict
from delta.sources.kstar.hard_shots.truth import Fault, HardShot
from delta.sources.kstar.simulator import CHUNK_SIZE, FS, START_S
from delta.storage.ledger import Entry

LOW_SIGNAL = "low signal"
# For each fault, the reason that must be given, and then those that are also true of it.
REASONS = {
    "dead": (LOW_SIGNAL,),
    "stuck": ("saturated signal", "saturated offset", "clipped", LOW_SIGNAL),
    "clipped": ("clipped",),
    "dies": ("dies", LOW_SIGNAL),
    "polarity": ("polarity",),
}


def judge_channels(truth: HardShot, ledger: Iterable[Entry]) -> Iterator[Verdict]:
    """Yield a verdict on each fault, and on each channel that is flagged for an untrue reason.

    A channel that dies must be flagged in that very chunk, and never before. Any channel may have
    a low signal in a chunk that reaches outside the flat top.
    """
    first, last = (_chunk_at(time_s) for time_s in truth.flat_top_s)
    flags: dict[str, set[tuple[int, str]]] = defaultdict(set)
    for entry in ledger:
        for channel, reasons in entry.bad_channels.items():
            flags[channel] |= {
                (entry.chunk, reason)
                for reason in reasons
                if reason != LOW_SIGNAL or first < entry.chunk < last
            }
    for fault in truth.faults:
        true_flags = {flag for flag in flags[fault.channel] if _is_true(fault, *flag)}
        flags[fault.channel] -= true_flags
        chunks = {chunk for chunk, reason in true_flags if reason == REASONS[fault.kind][0]}
        is_found = _chunk_at(fault.time_s) in chunks if fault.kind == "dies" else bool(chunks)
        yield Verdict("found" if is_found else "missed", fault.kind, fault.channel)
    faulty = {fault.channel for fault in truth.faults}
    for channel, untrue in flags.items():
        if untrue:
            chunk, reason = min(untrue)
            what = f"{channel}, {reason} in chunk {chunk}"
            yield Verdict("wrong" if channel in faulty else "spurious", "channel", what)


def _is_true(fault: Fault, chunk: int, reason: str) -> bool:
    has_begun = fault.kind != "dies" or chunk >= _chunk_at(fault.time_s)
    return has_begun and reason in REASONS[fault.kind]


def _chunk_at(time_s: float) -> int:
    return int(round((time_s - START_S) * FS) // CHUNK_SIZE)
