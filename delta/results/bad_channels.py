"""Which channels of a run not to trust, why and when.

A worker sees one chunk. The whole ledger also shows when there was no plasma, and that a channel
which is silent now has died before.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from delta.analysis.dead_channels import MAX_SHARE_LEFT, are_few
from delta.analysis.screening import CONSTANT, DIES, LOW_SIGNAL, SATURATED_SIGNAL, ZERO_MEAN, Screen
from delta.analysis.summary import LEVEL, TRACE
from delta.config.section import Interval
from delta.errors import StoreError
from delta.model.chunkset import ChunkSet
from delta.results.snapshot import RunSnapshot

# Each bad channel's reasons, by its name.
Reasons = dict[str, list[str]]

# A dead channel has one of these reasons in the chunks after its death.
SILENT = frozenset({LOW_SIGNAL, SATURATED_SIGNAL, CONSTANT, ZERO_MEAN})
# A weak channel may be low for this long after the plasma's start, or before its end.
MAX_RAMP_S = 0.1
MAX_NAMES = 12
MAX_SPANS = 3


class Fault(NamedTuple):
    """Some channels that are bad for one reason at the same times.

    Attributes
    ----------
    channels
        Their names.
    reason
        A reason as in the ledger. A channel that `dies` keeps that one while it stays silent.
    spans_s
        The times (from, to) in s. A death is timed within its chunk, and the rest by whole chunks.
    chunks
        The chunks in those times.
    """

    channels: list[str]
    reason: str
    spans_s: list[Interval]
    chunks: ChunkSet

    @property
    def who(self) -> str:
        """The channels' names, or their number if they are many."""
        return _list_names(self.channels)

    @property
    def when(self) -> str:
        """The times as text, such as "0.3731 to 0.7 s"."""
        return format_spans(self.spans_s)


def find_faults(snapshot: RunSnapshot) -> list[Fault]:
    """Return which channels not to trust, why and when, with the earliest fault first.

    The times without plasma are left out, since every channel is low then.
    """
    chunks_by_fault = defaultdict(list)
    for chunk, bad in reasons_by_chunk(snapshot).items():
        for name, reasons in bad.items():
            for reason in reasons:
                chunks_by_fault[reason, name].append(chunk)
    groups = defaultdict(list)
    for (reason, name), chunks in chunks_by_fault.items():
        spans_s = spans_of(snapshot, chunks)
        if reason == DIES:
            spans_s[0] = _time_of_death(snapshot, name, chunks[0]), spans_s[0][1]
        groups[reason, tuple(spans_s), ChunkSet.of(*chunks)].append(name)
    faults = [
        Fault(names, reason, list(spans_s), chunks)
        for (reason, spans_s, chunks), names in groups.items()
    ]
    return sorted(faults, key=lambda fault: fault.spans_s[0][0])


class BadChannels:
    """Tells which channels of a run are bad in any window of chunks.

    Attributes
    ----------
    without_plasma : set of int
        The chunks in which most channels are low.
    """

    def __init__(self, snapshot: RunSnapshot) -> None:
        self._snapshot = snapshot
        self._by_chunk = reasons_by_chunk(snapshot)
        self.without_plasma = set(chunks_without_plasma(snapshot))

    def in_chunk(self, chunk: int) -> Reasons:
        """Return the bad channels of a chunk that is in the ledger, with their reasons."""
        return self._by_chunk.get(chunk, self._snapshot.entries[chunk].bad_channels)

    def during(self, chunks: Iterable[int]) -> Reasons:
        """Return the channels that are bad in any of these chunks, with their reasons.

        A lack of plasma counts only for a channel that has no signal in any of them.
        """
        snapshot = self._snapshot
        chunks = [chunk for chunk in chunks if _is_screened(snapshot, chunk)]
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for chunk in chunks:
            for name, reasons in self._by_chunk.get(chunk, {}).items():
                found[name] |= dict.fromkeys(reasons)
        flagged = [snapshot.entries[chunk].bad_channels for chunk in chunks]
        for name, reasons in flagged[0].items() if flagged else ():
            if name not in found and all(name in bad for bad in flagged):
                found[name] = dict.fromkeys(reasons)
        return {name: list(found[name]) for name in snapshot.channels.names if name in found}


def describe_cell(names: Sequence[str], bad: Reasons) -> str:
    """Return why a channel is bad, or which channels of a pair are and why, or else ""."""
    if len(names) == 1:
        return ", ".join(bad.get(names[0], ()))
    return "; ".join(f"{name}: {', '.join(bad[name])}" for name in names if name in bad)


def describe_reasons(bad: Reasons) -> str:
    """Return bad channels by reason, such as "0305, 1708 low signal; 1005 clipped"."""
    names_by_reason = defaultdict(list)
    for name, reasons in bad.items():
        names_by_reason[reasons[-1]].append(name)  # The last reason is the most specific.
    return "; ".join(f"{_list_names(names)} {why}" for why, names in names_by_reason.items())


def chunks_without_plasma(snapshot: RunSnapshot) -> list[int]:
    """Return the chunks in which most of the channels that ever have a signal are low."""
    n_low = {
        chunk: sum(LOW_SIGNAL in reasons for reasons in entry.bad_channels.values())
        for chunk, entry in snapshot.entries.items()
        if _is_screened(snapshot, chunk)
    }
    n_present = {
        chunk: len(snapshot.channels)
        - int(snapshot.record.header.absent_rows(snapshot.entries[chunk].absent_senders).sum())
        for chunk in n_low
    }
    share = {chunk: n_low[chunk] / max(n_present[chunk], 1) for chunk in sorted(n_low)}
    limit = (1 + min(share.values(), default=0)) / 2
    return [chunk for chunk in share if share[chunk] > limit or share[chunk] == 1]


def reasons_by_chunk(snapshot: RunSnapshot) -> dict[int, Reasons]:
    """Return the bad channels of each chunk that has plasma, as the whole ledger shows them."""
    empty = set(chunks_without_plasma(snapshot))
    by_chunk = {
        chunk: dict(snapshot.entries[chunk].bad_channels)
        for chunk in sorted(snapshot.entries)
        if _is_screened(snapshot, chunk) and chunk not in empty
    }
    silent_chunks = defaultdict(list)
    for chunk, bad in by_chunk.items():
        for name, reasons in bad.items():
            if DIES not in reasons and not SILENT.isdisjoint(reasons):
                silent_chunks[name].append(chunk)

    position = {chunk: i for i, chunk in enumerate(by_chunk)}
    previous = {after: before for before, after in pairwise(by_chunk)}
    for name, chunks in silent_chunks.items():
        for _, group in groupby(enumerate(chunks), lambda pair: position[pair[1]] - pair[0]):
            stretch = [chunk for _, chunk in group]
            before = previous.get(stretch[0])
            is_last = position[stretch[-1]] == len(position) - 1
            is_seen = is_last and before == stretch[0] - 1
            if before is not None and (
                DIES in by_chunk[before].get(name, ())
                or (is_seen and _dies_between(snapshot, name, before, stretch[0]))
            ):
                for chunk in stretch:
                    others = [each for each in by_chunk[chunk][name] if each not in SILENT]
                    by_chunk[chunk][name] = [*others, DIES]
            elif len(stretch) < len(position) and _is_ramp(snapshot, stretch, empty):
                for chunk in stretch:
                    if by_chunk[chunk][name] == [LOW_SIGNAL]:
                        del by_chunk[chunk][name]
    return by_chunk


def spans_of(snapshot: RunSnapshot, chunks: Sequence[int]) -> list[Interval]:
    """Return the times (from, to) in s of each run of consecutive chunks."""
    return [snapshot.span_s(ends) for ends in ChunkSet.of(*chunks).ranges()]


def format_spans(spans_s: Sequence[Interval]) -> str:
    """Return times as text, such as "0 to 0.1, 0.3 to 0.7 s". Many are only counted."""
    # Rounding removes the residue of sums such as -0.1 + 0.1, and adding 0 the sign of -0.
    texts = [[f"{round(time_s, 9) + 0:.7g}" for time_s in span] for span in spans_s]
    if len(texts) > MAX_SPANS:
        return f"{len(texts)} times between {texts[0][0]} and {texts[-1][1]} s"
    return ", ".join(f"{from_s} to {to_s}" for from_s, to_s in texts) + " s"


def _list_names(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= MAX_NAMES else f"{len(names)} channels"


def _is_screened(snapshot: RunSnapshot, chunk: int) -> bool:
    entry = snapshot.entries.get(chunk)
    return entry is not None and (entry.has(LEVEL) or bool(entry.bad_channels))


def _is_ramp(snapshot: RunSnapshot, stretch: list[int], empty: set[int]) -> bool:
    """Return whether these chunks are a short time next to one without plasma."""
    from_s, to_s = snapshot.span_s(stretch)
    is_short = len(stretch) == 1 or to_s - from_s <= MAX_RAMP_S
    return is_short and not empty.isdisjoint({stretch[0] - 1, stretch[-1] + 1})


def _dies_between(snapshot: RunSnapshot, name: str, before: int, after: int) -> bool:
    """Return whether a channel that is silent in one chunk died where no worker could see it."""
    bad_before, bad_after = (snapshot.entries[chunk].bad_channels for chunk in (before, after))
    if bad_after[name] != [LOW_SIGNAL]:  # It has stopped varying.
        working = [each for each in snapshot.channels.names if each not in bad_before]
        return name in working and are_few(np.isin(working, list(bad_after)))
    levels = [_read_summary(snapshot, LEVEL, chunk) for chunk in (before, after)]
    if levels[0] is None or levels[1] is None:
        return False
    with np.errstate(divide="ignore", invalid="ignore"):
        share_left = np.abs(levels[1][:, 0] / levels[0][:, 0])
    is_working = ~np.isin(snapshot.channels.names, list(bad_before))
    has_fallen = share_left[snapshot.channels.index(name)] <= MAX_SHARE_LEFT
    return bool(has_fallen) and are_few(share_left[is_working] < 0.5)


def _time_of_death(snapshot: RunSnapshot, name: str, chunk: int) -> float:
    """Return when a channel died in a chunk, in s, as finely as the summary's trace shows it."""
    span = snapshot.timebase.chunk(chunk)
    is_seen = DIES in snapshot.entries[chunk].bad_channels[name]
    traces = _read_summary(snapshot, TRACE, chunk) if is_seen else None
    if traces is None:
        return span.start_s
    trace = traces[snapshot.channels.index(name)]
    size = np.abs(trace[np.isfinite(trace)])
    if not len(size):
        return span.start_s
    is_high = size > size.max() / 2
    is_dead = (size <= MAX_SHARE_LEFT * size.max()) & np.logical_or.accumulate(is_high)
    screen = Screen.of(snapshot.record.header, snapshot.settings.source)
    if (screen.calibration or screen.normalise != "none") and is_dead.any():
        is_alive = is_high[: is_dead.argmax()]
    else:  # It froze, or it died within the last block.
        is_alive = size != size[-1]
    n_blocks = np.flatnonzero(is_alive).max(initial=-1) + 1
    step_s = snapshot.summary[TRACE].axis.step
    return round(float(span.start_s + n_blocks * step_s), -int(np.floor(np.log10(2 * step_s))))


def _read_summary(snapshot: RunSnapshot, name: str, chunk: int) -> np.ndarray | None:
    """Return a part of a chunk's summary, or None if it was not kept or cannot be read.

    It only refines what the ledger says, which `status` must show for a damaged run too.
    """
    try:
        output = snapshot.summary[name]
        is_kept = snapshot.record.keeps_arrays and snapshot.has(output, chunk)
        return snapshot.read(output, chunk) if is_kept else None
    except StoreError:
        return None
