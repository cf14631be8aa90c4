"""Compares what a run's state and ledger promise with what its store really holds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import dropwhile

from msgspec.structs import replace

from delta.errors import DamageError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.output import Output
from delta.storage.base import PartKey, Store
from delta.storage.ledger import FINAL_FATES, Entry
from delta.storage.record import Record, State
from delta.storage.samples import StoredSamples

# The reason in the ledger entry of a chunk that has suffered damage begins with these words.
DAMAGED = "damaged in the store"
ENTRY_LOST = f"{DAMAGED}: its ledger entry"
MAX_OUTPUTS_NAMED = 3


def reports_damage(entry: Entry) -> bool:
    """Return whether an entry stands for damage that has not been repaired."""
    return (entry.reason or "").startswith(DAMAGED)


@dataclass(frozen=True)
class Findings:
    """The parts of a run that do not read back as they were written. It is false if there are none.

    Attributes
    ----------
    arrays : dict of str to ChunkSet
        The chunks whose results or samples are damaged or gone, by the output's name.
    lost_entries : ChunkSet
        The chunks whose ledger entry is damaged or gone.
    has_damaged_metadata : bool
        Whether anything else is damaged, such as a Zarr coordinate or a copy of the record.
    """

    arrays: dict[str, ChunkSet] = field(default_factory=dict)
    lost_entries: ChunkSet = NO_CHUNKS
    has_damaged_metadata: bool = False

    def __bool__(self) -> bool:
        return bool(self.arrays or self.lost_entries or self.has_damaged_metadata)

    def __str__(self) -> str:
        parts = [f"{name} of {chunks}" for name, chunks in self.arrays.items()]
        if len(parts) > MAX_OUTPUTS_NAMED:
            parts[MAX_OUTPUTS_NAMED:] = ["other arrays"]
        if self.lost_entries:
            parts.append(f"the ledger of {self.lost_entries}")
        return f"{DAMAGED}: {'; '.join(parts) or 'metadata'}"

    def corrected_entries(self, record: Record, entries: Mapping[int, Entry]) -> dict[int, Entry]:
        """Return a true entry for each chunk that is affected, in place of that in `entries`.

        A damaged array counts as a failed analysis, so the chunk keeps its other results.
        """
        names_by_chunk: dict[int, list[str]] = {}
        for name, chunks in self.arrays.items():
            for chunk in chunks:
                names_by_chunk.setdefault(chunk, []).append(name)
        corrected = {}
        for chunk, names in names_by_chunk.items():
            entry = entries[chunk]
            reasons = [f"{DAMAGED}: {', '.join(names)}"]
            if entry.fate == "failed" and entry.reason:
                reasons.append(entry.reason)
            has_lost_samples = record.samples is not None and record.samples.name in names
            corrected[chunk] = replace(
                entry,
                fate="failed",
                reason="; ".join(reasons),
                failed_analyses=[*entry.failed_analyses, *names],
                checksum=None if has_lost_samples else entry.checksum,
            )
        return corrected | {i: Entry(i, "missing", ENTRY_LOST) for i in self.lost_entries}

    def noted_in(self, state: State) -> State:
        """Return a state that remembers these findings, and no earlier ones."""
        arrays = [(name, chunks.ranges()) for name, chunks in self.arrays.items()]
        return replace(state, damaged_arrays=arrays, has_damaged_metadata=self.has_damaged_metadata)


@dataclass(frozen=True)
class RunChecker:
    """Looks for damage in one run. Several threads may use it at once.

    Attributes
    ----------
    store, run_id, record
        The run and its store.
    state
        The run's state. It must be read before the entries, or a new entry would seem lost.
    entries
        The run's ledger entries, by chunk.
    """

    store: Store
    run_id: str
    record: Record
    state: State
    entries: Mapping[int, Entry]

    @classmethod
    def read(cls, store: Store, run_id: str, state: State | None = None) -> "RunChecker":
        """Return a checker of a run as it is now. `state` is its state, if that was just read."""
        state = state or store.state(run_id)
        entries = store.entries(run_id)
        # The record comes last, because a live run records a short last chunk before its entry.
        record = store.record(run_id).extended_to_cover(entries)
        return cls(store, run_id, record, state, {entry.chunk: entry for entry in entries})

    @property
    def outputs(self) -> list[Output]:
        """The layouts of all arrays that are stored under the run's name."""
        samples = self.record.own_samples
        return [*self.record.stored_outputs, *([samples] if samples else [])]

    def is_listed(self, output: Output, chunk: int) -> bool:
        """Return whether the ledger says that an output is stored for a chunk."""
        entry = self.entries.get(chunk)
        if entry is None:
            return False
        return entry.checksum is not None if self._is_samples(output) else entry.has(output.name)

    @property
    def nbytes(self) -> int:
        """The size of all arrays that the ledger lists."""
        return sum(output.nbytes * len(self._listed(output)) for output in self.outputs)

    @property
    def lost_entries(self) -> ChunkSet:
        """The chunks whose entry the state vouches for, and the ledger no longer has."""
        if self.state.status != "complete":
            return ChunkSet.from_ranges(self.state.entered) - ChunkSet.of(*self.entries)
        # Where a chunk's last entry is lost, that of an earlier attempt may stand in its place.
        finished = (
            chunk
            for chunk, entry in self.entries.items()
            if entry.fate in FINAL_FATES and not entry.absent_senders
        )
        return ChunkSet.below(self.record.n_chunks) - ChunkSet.of(*finished)

    def quick_findings(self) -> Findings:
        """Return the damage that shows without reading the arrays, or that `verify` has found."""
        noted = dict(self.state.damaged_arrays)
        arrays = {}
        for output in self.outputs:
            missing = self.store.missing_chunks(self.run_id, output, self._listed(output))
            chunks = ChunkSet.of(*missing)
            if output.name in noted:
                chunks |= self._still_damaged(output, ChunkSet.from_ranges(noted[output.name]))
            if chunks:
                arrays[output.name] = chunks
        in_metadata = self.state.has_damaged_metadata and bool(self.store.find_damage(self.run_id))
        return Findings(arrays, self.lost_entries, in_metadata)

    def errors_in(self, output: Output, chunk: int) -> Iterator[DamageError]:
        """Read one chunk of an output, and yield an error for each of its parts that is damaged."""
        for part in range(output.n_parts):
            try:
                self.store.check(PartKey(self.run_id, output, chunk, part))
                if self._is_samples(output):  # This compares them with the source's checksum.
                    samples = StoredSamples(self.store, self.run_id, self.record, self.entries)
                    samples.read([chunk], range(output.n_rows))
            except DamageError as error:
                yield error

    def _is_samples(self, output: Output) -> bool:
        return output is self.record.samples

    def _listed(self, output: Output) -> list[int]:
        return [chunk for chunk in self.entries if self.is_listed(output, chunk)]

    def _still_damaged(self, output: Output, noted: ChunkSet) -> ChunkSet:
        """Return the noted chunks from the first that is still damaged on.

        So files that were restored from a copy count as sound, and yet one read is mostly enough.
        """
        listed = (chunk for chunk in noted if self.is_listed(output, chunk))
        return ChunkSet.of(*dropwhile(lambda i: not any(self.errors_in(output, i)), listed))
