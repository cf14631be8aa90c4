"""A run's arrays, as its ledger has them at one moment."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.analysis.summary import CROSS, LEVEL, POWER
from delta.config.section import Interval
from delta.errors import InputError, StoreError, UnknownNameError, suggest
from delta.model.output import Output
from delta.results.cache import SummaryCache
from delta.storage import PartKey, Store
from delta.storage.ledger import Entry
from delta.storage.record import Record, State

Rows = NDArray[np.integer[Any]]

CHUNKS_AT_ONCE = 32  # of the summary, in one request to the store


@dataclass(frozen=True)
class RunSnapshot:
    store: Store
    run_id: str  # which is not the record's, if the run's folder has been renamed
    record: Record
    entries: dict[int, Entry]
    cache: SummaryCache = field(default_factory=SummaryCache)

    def now(self) -> "RunSnapshot":
        """With the ledger read again."""
        entries, record = self.store.entries(self.run_id), self.record
        if record.header.timebase.is_live and record.end is None:  # it grows
            record = self.store.record(self.run_id)
        by_chunk = {entry.chunk: entry for entry in entries}
        return RunSnapshot(
            self.store, self.run_id, record.extended_to_cover(entries), by_chunk, self.cache
        )

    def with_arrays(self) -> "RunSnapshot":
        if not self.record.keeps_arrays:
            raise InputError(
                f"run {self.run_id} went to the null store, which keeps the ledger alone: "
                'run it again with storage.backend "local" or "mongo"'
            )
        return self

    def output(self, analysis: str) -> Output:
        outputs = {output.name: output for output in self.record.outputs}
        if analysis not in outputs:
            raise UnknownNameError(
                f"run {self.run_id} has no analysis {analysis!r}: {suggest(str(analysis), outputs)}"
            )
        return outputs[analysis]

    def summary(self, name: str) -> Output | None:
        return next((output for output in self.record.summary if output.name == name), None)

    def part(self, name: str) -> Output:
        """Of the summary. Every run has all but the cross-spectra."""
        return next(output for output in self.record.summary if output.name == name)

    def has(self, output: Output, chunk: int) -> bool:
        """The ledger decides, since a chunk that failed or is under way may have some parts."""
        return chunk in self.entries and self.entries[chunk].has(output.name)

    def chunks_in(self, time_s: Interval | None) -> list[int]:
        """Those whose centres lie in the window. If there are none, those that it touches."""
        timebase = self.record.header.timebase
        if time_s is None or not timebase.n_chunks:
            return list(range(timebase.n_chunks))
        centred = [i for i, t in enumerate(timebase.centres()) if time_s[0] <= t <= time_s[1]]
        touched = (
            i
            for i, chunk in enumerate(timebase.chunks())
            if time_s[0] < chunk.end_s(timebase.fs) and chunk.start_s <= time_s[1]
        )
        if not (found := centred or list(touched)):
            raise timebase.nothing_in(time_s, "time_s")
        return found

    def span_s(self, chunks: Sequence[int]) -> Interval:
        timebase = self.record.header.timebase
        if not chunks:
            return np.nan, np.nan
        return timebase.chunk(chunks[0]).start_s, timebase.chunk(chunks[-1]).end_s(timebase.fs)

    def ledger(self, state: State) -> list[Entry]:
        why = "not stored yet" if state.status == "running" else state.reason
        return [
            self.entries.get(i) or Entry(i, "missing", why) for i in range(self.record.n_chunks)
        ]

    def faults(self, chunks: Iterable[int]) -> dict[str, dict[str, int]]:
        """For each bad channel, in how many of the chunks it had each fault."""
        counts: dict[str, dict[str, int]] = defaultdict(Counter)
        for chunk in chunks:
            for name, reasons in self.entries[chunk].bad_channels.items():
                for reason in reasons:
                    counts[name][reason] += 1
        return dict(counts)

    def each(self, chunks: Iterable[int], *outputs: Output) -> Iterator[int]:
        """Those that have all the outputs. Any of the summary's are fetched ahead, together."""
        held = [chunk for chunk in chunks if all(self.has(output, chunk) for output in outputs)]
        small = [output for output in self.record.summary if output in outputs]
        if any(output.name in (POWER, CROSS) for output in small):
            small.append(self.part(LEVEL))
        for first in range(0, len(held), CHUNKS_AT_ONCE):
            batch = held[first : first + CHUNKS_AT_ONCE]
            for output in small:
                self._fetch(output, batch)
            yield from batch

    def read(self, output: Output, chunk: int, rows: Rows | None = None) -> NDArray[Any]:
        """(row, ...) of a chunk that it has, for rows in any order. It may be read-only."""
        if (whole := self.cache.get(self._key(output, chunk))) is not None:
            return whole if rows is None else whole[rows]
        wanted = np.arange(output.n_rows) if rows is None else rows
        is_rising = bool((np.diff(wanted) > 0).all())
        rising, order = (wanted, None) if is_rising else np.unique(wanted, return_inverse=True)
        parts = list(self._parts(output, chunk, rising))
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return values if order is None else values[order]

    def rms(self, chunk: int) -> NDArray[np.float64]:
        """Each channel's, by which the summary's spectra are scaled."""
        return self.read(self.part(LEVEL), chunk)[:, 1]

    def auto_power(self, chunk: int) -> NDArray[np.float64]:
        """The summary's, (channel, frequency)."""
        return np.asarray(self.read(self.part(POWER), chunk) * self.rms(chunk)[:, None] ** 2)

    def edition(self, chunk: int) -> Hashable:
        """It changes when a chunk is done again with a sender that was absent."""
        return chunk, *(self.entries[chunk].absent_senders if chunk in self.entries else ())

    def _key(self, output: Output, chunk: int) -> Hashable:
        return output.name, self.edition(chunk)

    def _fetch(self, output: Output, chunks: list[int]) -> None:
        lacking = [chunk for chunk in chunks if self.cache.get(self._key(output, chunk)) is None]
        if places := [PartKey(self.run_id, output, chunk, 0) for chunk in lacking]:
            found = self.store.get_many(places, range(output.n_rows))
            for chunk, values in zip(lacking, found, strict=True):
                if values is not None:  # or else reading it says that it is gone
                    self.cache.put(self._key(output, chunk), values)

    def _parts(self, output: Output, chunk: int, rising: Rows) -> Iterator[NDArray[Any]]:
        parts, within = np.divmod(rising, output.part_rows)
        for part in np.unique(parts).tolist():
            block = self.store.get(PartKey(self.run_id, output, chunk, part), within[parts == part])
            if block is None:
                raise StoreError(
                    f"chunk {chunk} of {output.name} was stored, and is gone from "
                    f"{self.store}: restore run {self.run_id} from a copy"
                )
            yield block
