"""A run's arrays, as its ledger has them at one moment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.analysis.summary import LEVEL, POWER
from delta.config.section import Interval
from delta.errors import InputError, StoreError
from delta.storage import Place, Store
from delta.storage.ledger import Entry
from delta.storage.output import Output
from delta.storage.record import Record

Rows = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Stored:
    store: Store
    run_id: str  # which is not the record's, if the run's folder has been renamed
    record: Record
    entries: dict[int, Entry]

    @classmethod
    def now(cls, store: Store, run_id: str, record: Record) -> "Stored":
        entries = store.entries(run_id)
        return cls(store, run_id, record.covering(entries), {e.chunk: e for e in entries})

    def summary(self, name: str) -> Output | None:
        return next((output for output in self.record.summary if output.name == name), None)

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
            raise InputError(
                f"time_s {list(time_s)} holds no samples: choose recorded times between "
                f"{timebase.spans[0].start_s:g} and {timebase.spans[-1].end_s(timebase.fs):g} s"
            )
        return found

    def span_s(self, chunks: Sequence[int]) -> Interval:
        timebase = self.record.header.timebase
        if not chunks:
            return np.nan, np.nan
        return timebase.chunk(chunks[0]).start_s, timebase.chunk(chunks[-1]).end_s(timebase.fs)

    def read(self, output: Output, chunk: int, rows: Rows | None = None) -> NDArray[Any]:
        """(row, ...) of a chunk that it has, for rows in any order. It may be read-only."""
        wanted = np.arange(output.n_rows) if rows is None else rows
        is_rising = bool((np.diff(wanted) > 0).all())
        rising, order = (wanted, None) if is_rising else np.unique(wanted, return_inverse=True)
        parts = list(self._parts(output, chunk, rising))
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return values if order is None else values[order]

    def rms(self, chunk: int) -> NDArray[np.float64]:
        """Each channel's, by which the summary's spectra are scaled."""
        level = self.summary(LEVEL)
        assert level
        return self.read(level, chunk)[:, 1]

    def auto_power(self, chunk: int) -> NDArray[np.float64]:
        """The summary's, (channel, frequency)."""
        power = self.summary(POWER)
        assert power
        return np.asarray(self.read(power, chunk) * self.rms(chunk)[:, None] ** 2)

    def _parts(self, output: Output, chunk: int, rising: Rows) -> Iterator[NDArray[Any]]:
        parts, within = np.divmod(rising, output.part_rows)
        for part in np.unique(parts).tolist():
            block = self.store.get(Place(self.run_id, output, chunk, part), within[parts == part])
            if block is None:
                raise StoreError(
                    f"chunk {chunk} of {output.name} was stored, and is gone from "
                    f"{self.store}: restore run {self.run_id} from a copy"
                )
            yield block
