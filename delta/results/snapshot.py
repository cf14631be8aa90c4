"""Read a stored run's arrays, as its ledger lists them at one moment."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from delta.analysis.screening import Screen
from delta.analysis.summary import CROSS, LEVEL, POWER, TRACE
from delta.config.section import Interval
from delta.config.settings import Config
from delta.errors import DamageError, InputError, UnknownNameError, suggest
from delta.model.channels import Channels
from delta.model.output import Output
from delta.model.timebase import Timebase
from delta.results.cache import SummaryCache
from delta.results.health import RunHealth
from delta.results.user_warnings import warn_user
from delta.storage import PartKey, Store
from delta.storage.damage import RunChecker
from delta.storage.equilibrium import Attachment, read_attachment, read_maps
from delta.storage.holder import BorrowedSamples, find_holder, open_holder, read_if_same
from delta.storage.ledger import Entry
from delta.storage.record import Record, State
from delta.storage.samples import StoredSamples
from delta.storage.selection import SampleSelection

if TYPE_CHECKING:
    from delta.physics.equilibrium.series import Equilibrium

# Indices of the rows of a result. A row holds the values of one pair or of one channel.
Rows = NDArray[np.integer[Any]]

# The summary of this many chunks is fetched in one request to the store.
PREFETCH_CHUNKS = 32
# These keys say how the samples travelled, and may name an engine that a reader does not have.
ROUTE_KEYS = ("transport", "relay", "senders", "sender", "spool", "storage")
ABANDONED = "its processor ended without closing it"


@dataclass(frozen=True)
class RunSnapshot:
    """A run's record and ledger at one moment, with methods that read the arrays listed there.

    A run in progress goes on growing. All that is computed from one snapshot sees the same chunks.

    Attributes
    ----------
    store
        The store that holds the run.
    run_id
        The run's id in the store. It differs from the record's if the run's folder was renamed.
    record
        What is known of the run from its start: its header, config and outputs.
    entries
        The ledger's entries, by chunk. A chunk that has no entry yet is absent.
    cache
        The summary's arrays that were read last. Later snapshots of the run share it.
    equilibria
        The equilibrium that was read last, by its maps' checksums. They share this too.
    """

    store: Store
    run_id: str
    record: Record
    entries: dict[int, Entry]
    cache: SummaryCache = field(default_factory=SummaryCache)
    equilibria: "dict[tuple[str, ...], Equilibrium]" = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        # What has been cached stays behind.
        return RunSnapshot, (self.store, self.run_id, self.record, self.entries)

    @cached_property
    def channels(self) -> Channels:
        """The channels that were streamed, with any positions that an equilibrium corrects."""
        channels = self.record.header.channels
        if self.attachment is None or not self.attachment.positions:
            return channels
        return channels.with_changes(
            {name: {"R": R} for name, R in self.attachment.positions.items()}
        )

    @cached_property
    def attachment(self) -> Attachment | None:
        """What is stored of the run's equilibrium, short of its flux maps, or None."""
        try:
            return read_attachment(self.store, self.run_id, self.record)
        except DamageError as error:
            warn_user(f"the run's equilibrium is not used, because {error}")
            return None

    @cached_property
    def equilibrium(self) -> "Equilibrium | None":
        """The run's equilibrium, or None. A damaged flux map raises DamageError."""
        from delta.physics.equilibrium.series import Equilibrium

        if self.attachment is None:
            return None
        if (key := self.attachment.maps) not in self.equilibria:
            self.equilibria.clear()
            self.equilibria[key] = Equilibrium(read_maps(self.store, self.run_id, self.attachment))
        return self.equilibria[key]

    @property
    def analysis_ref(self) -> int | None:
        """The index of the reference channel of the first analysis that has only one, if any."""
        for output in self.record.outputs:
            if output.over == "pair":
                refs = output.row_channels()[0]
                if (refs == refs[0]).all():
                    return int(refs[0])
        return None

    @property
    def timebase(self) -> Timebase:
        """The times and lengths of the run's chunks."""
        return self.record.header.timebase

    @cached_property
    def summary(self) -> dict[str, Output]:
        """The summary's outputs, by name. Only the cross-spectra of neighbours may be absent."""
        outputs = {output.name: output for output in self.record.summary}
        if not outputs.keys() >= {LEVEL, TRACE, POWER}:
            raise DamageError(
                f"the record of run {self.run_id} lacks its summary: restore it from a backup"
            )
        return outputs

    @property
    def signal_unit(self) -> str:
        """The unit of the preprocessed signal."""
        return self.summary[LEVEL].unit

    @cached_property
    def settings(self) -> Config:
        """The run's settings, with defaults in place of those of its hops and its store."""
        return self.record.settings_without(ROUTE_KEYS)

    @cached_property
    def chunk_starts(self) -> list[int]:
        """The position in the source of each chunk's first sample."""
        return [span.first_sample for span in self.timebase.chunks()]

    @cached_property
    def has_samples(self) -> bool:
        """Whether the run keeps its samples, or the run that holds them for it is still there."""
        if holder := self.record.holder:
            return read_if_same(self.store, holder.run_id, holder) is not None
        return self.record.samples is not None

    def require_samples(self) -> None:
        """Raise InputError, with the cause, unless the run has its samples."""
        self.record.require_samples()
        find_holder(self.store, self.run_id, self.record)

    @cached_property
    def samples(self) -> StoredSamples:
        """The reader of the run's samples. For a run without them, this raises InputError."""
        self.with_arrays().record.require_samples()
        if self.record.holder is None:
            return StoredSamples(self.store, self.run_id, self.record, self.entries)
        held = open_holder(self.store, find_holder(self.store, self.run_id, self.record))
        selection = SampleSelection(held, self.record.header)
        return BorrowedSamples(self.store, self.run_id, self.record, self.entries, selection)

    def bad_channels(self, chunk: int) -> dict[str, list[str]]:
        """Return the reasons for which each channel is bad in a chunk that has samples."""
        entry = self.entries[chunk]
        if self.has(self.summary[LEVEL], chunk):
            return entry.bad_channels
        # No worker has screened this chunk, because it is too short or its task failed.
        header = self.record.header
        (samples,) = self.samples.read([chunk], range(len(self.channels)))
        screen = Screen.of(header, self.settings.source)
        return screen(samples, absent=header.absent_rows(entry.absent_senders)).bad_channels

    def refreshed(self) -> Self:
        """Return a new snapshot of the same run, with the ledger read again."""
        entries = self.store.entries(self.run_id)
        record = self.record
        if self.timebase.is_live and record.end is None:  # A live run's record changes at its end.
            record = self.store.record(self.run_id)
        by_chunk = {entry.chunk: entry for entry in entries}
        return replace(self, record=record.extended_to_cover(entries), entries=by_chunk)

    def read_state(self) -> State:
        """Read the run's present state. A run whose processor has died reads as incomplete."""
        state = self.store.state(self.run_id)
        if state.is_abandoned:
            # The processor may have closed the run and ended just after the state was read.
            state = self.store.state(self.run_id)
        if state.is_abandoned:
            return structs.replace(state, status="incomplete", reason=ABANDONED)
        return state

    def health(self, state: State) -> RunHealth:
        """Return the run's true status and ledger, given a state that is older than the entries."""
        return RunHealth.of(RunChecker(self.store, self.run_id, self.record, state, self.entries))

    def read_health(self) -> RunHealth:
        """Return the run's true status, and its ledger as it was when this snapshot was taken."""
        state = self.read_state()
        health = self.health(state)
        if health.findings.lost_entries and self.refreshed().entries != self.entries:
            # Nothing is lost: the run has gone on to its end since.
            return self.health(structs.replace(state, status="running", reason=None))
        return health

    def with_arrays(self) -> Self:
        """Return this snapshot, or raise InputError if the run's store keeps no arrays."""
        if not self.record.keeps_arrays:
            raise InputError(
                f"run {self.run_id} went to the null store, which keeps the ledger alone: "
                'run it again with storage.backend "local" or "mongo"'
            )
        return self

    def output(self, analysis: str) -> Output:
        """Return the description of an analysis's result, or raise UnknownNameError."""
        outputs = {output.name: output for output in self.record.outputs}
        if analysis not in outputs:
            raise UnknownNameError(
                f"run {self.run_id} has no analysis {analysis!r}: {suggest(str(analysis), outputs)}"
            )
        return outputs[analysis]

    def has(self, output: Output, chunk: int) -> bool:
        """Return whether a chunk's result is completely stored.

        The ledger decides, because a chunk that failed or is under way may have some of its parts.
        """
        return chunk in self.entries and self.entries[chunk].has(output.name)

    def chunks_in(self, time_s: Interval | None) -> list[int]:
        """Return the chunks whose centres lie in a window, or failing that those that it touches.

        None means all chunks. A window that touches no chunk raises InputError.
        """
        timebase = self.timebase
        if time_s is None or not timebase.n_chunks:
            return list(range(timebase.n_chunks))
        start_s, end_s = time_s
        chunks = [
            i for i, centre_s in enumerate(timebase.centres()) if start_s <= centre_s <= end_s
        ]
        if not chunks:
            chunks = [
                i
                for i, span in enumerate(timebase.chunks())
                if start_s < span.end_s(timebase.fs) and span.start_s <= end_s
            ]
        if not chunks:
            raise timebase.nothing_in(time_s, "time_s")
        return chunks

    def span_s(self, chunks: Sequence[int]) -> Interval:
        """Return the start of the first chunk and the end of the last, or NaN if there are none."""
        timebase = self.timebase
        if not chunks:
            return np.nan, np.nan
        return timebase.chunk(chunks[0]).start_s, timebase.chunk(chunks[-1]).end_s(timebase.fs)

    def count_faults(self, chunks: Iterable[int]) -> dict[str, dict[str, int]]:
        """Return for each bad channel in how many of the chunks it had each fault."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for chunk in chunks:
            for name, reasons in self.entries[chunk].bad_channels.items():
                counts[name].update(reasons)
        return dict(counts)

    def chunks_with(self, chunks: Iterable[int], *outputs: Output) -> Iterator[int]:
        """Yield those of the chunks that have all the given results.

        Results that belong to the summary are fetched into the cache ahead, many chunks at a time.
        """
        stored = [chunk for chunk in chunks if all(self.has(output, chunk) for output in outputs)]
        to_prefetch = [output for output in self.record.summary if output in outputs]
        if any(output.name in (POWER, CROSS) for output in to_prefetch):
            to_prefetch.append(self.summary[LEVEL])  # It holds the RMS that scales the spectra.
        for first in range(0, len(stored), PREFETCH_CHUNKS):
            batch = stored[first : first + PREFETCH_CHUNKS]
            for output in to_prefetch:
                self._prefetch(output, batch)
            yield from batch

    def read(self, output: Output, chunk: int, rows: Rows | None = None) -> NDArray[Any]:
        """Read a stored chunk's result as (row, ...). The array may be read-only.

        The rows may be in any order, and None means all of them.
        """
        cached = self.cache.get(self._cache_key(output, chunk))
        if cached is not None:
            return cached if rows is None else cached[rows]
        if rows is None:
            rows = np.arange(output.n_rows)
        if (np.diff(rows) > 0).all():
            return self._read_rising(output, chunk, rows)
        rising, order = np.unique(rows, return_inverse=True)
        return self._read_rising(output, chunk, rising)[order]

    def rms(self, chunk: int) -> NDArray[np.float64]:
        """Read each channel's RMS in a chunk. The summary's spectra are stored divided by it."""
        return self.read(self.summary[LEVEL], chunk)[:, 1]

    def auto_power(self, chunk: int) -> NDArray[np.float64]:
        """Read the summary's auto-power of a chunk, as (channel, frequency) in unit²/Hz."""
        return unscale(self.read(self.summary[POWER], chunk), self.rms(chunk) ** 2)

    def revision(self, chunk: int) -> Hashable:
        """Return a key for a chunk's results, which changes if the chunk is processed again.

        That happens when a resumed run has a sender or a neighbouring chunk that it lacked before.
        """
        entry = self.entries.get(chunk)
        return (chunk, entry.reason, *entry.absent_senders) if entry else (chunk, None)

    def _cache_key(self, output: Output, chunk: int) -> Hashable:
        return output.name, self.revision(chunk)

    def _prefetch(self, output: Output, chunks: list[int]) -> None:
        chunks = [i for i in chunks if self.cache.get(self._cache_key(output, i)) is None]
        if chunks:
            keys = [PartKey(self.run_id, output, chunk, 0) for chunk in chunks]
            arrays = self.store.get_many(keys, range(output.n_rows))
            for chunk, values in zip(chunks, arrays, strict=True):
                if values is not None:  # An array that is gone is reported when it is read.
                    self.cache.put(self._cache_key(output, chunk), values)

    def _read_rising(self, output: Output, chunk: int, rows: Rows) -> NDArray[Any]:
        """Read rows that are in rising order from the stored parts that hold them."""
        parts, rows_in_part = np.divmod(rows, output.part_rows)
        blocks = []
        for part in np.unique(parts).tolist():
            key = PartKey(self.run_id, output, chunk, part)
            block = self.store.get(key, rows_in_part[parts == part])
            if block is None:
                raise self.store.damage_error(key, "it was stored, and is gone")
            blocks.append(block)
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def unscale(spectra: NDArray[Any], scale: NDArray[np.float64]) -> NDArray[Any]:
    """Return the summary's spectra in their unit, given the product of each row's two RMS values.

    A constant channel has no power, but dividing by its RMS has stored it as NaN.
    """
    values = spectra * scale[:, None]
    values[scale == 0] = 0
    return np.asarray(values)
