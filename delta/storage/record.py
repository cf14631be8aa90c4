"""A run's record, which describes it, and its state, which says whether it is running."""

import secrets
import time
from collections.abc import Container, Iterable, Iterator
from functools import cache
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from delta.config.settings import Config
from delta.errors import InputError, StoreError
from delta.model.chunkset import Ranges
from delta.model.messages import End, Header, Versioned
from delta.model.names import NAME_PATTERN, NAME_RULE
from delta.model.output import Coordinate, Output
from delta.model.segments import Segmenting
from delta.registry.analyses import kind_spec
from delta.runtime.machine import Process
from delta.storage.documents import decode_document
from delta.storage.ledger import Entry
from delta.storage.soundness import header_faults, output_faults, sample_faults, segmenting_faults

FORMAT_VERSION = 2
# A record of format 1 is read as one that keeps no samples and has no checksums.
READABLE_VERSIONS = (1, 2)

# A running processor renews its state this often, and counts as dead after this long a silence.
HEARTBEAT_EVERY_S = 2.0
DEAD_AFTER_S = 120.0
LATEST_START = 1e11  # In Unix time, this is after the year 5000.
LOST_STATE = "its stored status is damaged"

Status = Literal["running", "complete", "incomplete", "failed"]


class RunReference(Struct, frozen=True):
    """The name of another run and of its store, which has no password in it.

    `started` is that run's start in Unix time. It tells the run from a later one of the same name.
    """

    run_id: str
    store: str
    started: float

    def __str__(self) -> str:
        return f"run {self.run_id} in {self.store}"


class Record(Struct, frozen=True, kw_only=True):
    """The stored description of a run: its source, its config and the layout of its results.

    Attributes
    ----------
    version : int
        The version of the stored format.
    run_id : str
        The run's name in its store.
    started : float
        When the run began, in seconds since the Unix epoch.
    header : Header
        The stream's header, with the channels and the time base.
    config : dict
        The config as JSON values, without secrets.
    software : dict of str to str
        The versions of the software that made the run, by name.
    outputs : list of Output
        The layout of each analysis's result.
    segmenting : Segmenting
        How the STFT cuts a chunk into segments for those results.
    summary : list of Output
        The layout of the small results that Delta adds for the overview of a run.
    summary_segmenting : Segmenting
        How the STFT cuts a chunk into segments for the summary.
    passed : list of float or None
        The share of the power that the filters pass, at each of the summary's frequencies.
    keeps_arrays : bool
        False if the store discarded the results.
    samples : Output or None
        The layout of the recorded samples, or None if the run does not keep them.
    end : End or None
        The last message of a live stream, once it has come.
    origin : RunReference or None
        The run that `reanalyze` made this one from, or None if this one was streamed.
    holder : RunReference or None
        The run of the same store that holds this run's samples, or None if this one does.
    """

    version: int = FORMAT_VERSION
    run_id: str
    started: float
    header: Header
    config: dict[str, Any]
    software: dict[str, str]
    outputs: list[Output]
    segmenting: Segmenting
    summary: list[Output]
    summary_segmenting: Segmenting
    passed: list[float] | None = None
    keeps_arrays: bool
    samples: Output | None = None
    end: End | None = None
    origin: RunReference | None = None
    holder: RunReference | None = None

    @property
    def n_chunks(self) -> int:
        """The number of chunks in the run. For a live run, the number when this was written."""
        return self.header.timebase.n_chunks

    @property
    def has_checksums(self) -> bool:
        """Whether all that the run stores has checksums. Format 1 has none."""
        return self.version > 1

    @property
    def settings(self) -> Config:
        """The run's config as typed settings."""
        return self.settings_without(())

    def settings_without(self, keys: Container[str]) -> Config:
        """Return the run's config as typed settings, with the defaults for some of its keys."""
        config = {key: value for key, value in self.config.items() if key not in keys}
        try:
            return msgspec.convert(config, Config)
        except msgspec.ValidationError as error:
            raise StoreError(
                f"run {self.run_id} has a config that this Delta cannot read ({error}): use the "
                "installation that made the run"
            ) from None

    @property
    def stored_outputs(self) -> list[Output]:
        """The outputs whose arrays the store keeps, including the summary's."""
        return [*self.outputs, *self.summary] if self.keeps_arrays else []

    @property
    def own_samples(self) -> Output | None:
        """The layout of the samples that are stored under this run's name, or None if none are."""
        return None if self.holder else self.samples

    @property
    def why_no_samples(self) -> str | None:
        """The reason why the run keeps no samples, to follow its name, or None if it keeps them."""
        if self.samples:
            return None
        if not self.keeps_arrays:
            return "went to the null store"
        return "has format 1" if self.version == 1 else "was made with storage.samples false"

    def require_samples(self) -> None:
        """Raise InputError, with the cause, if the run does not keep its samples."""
        if cause := self.why_no_samples:
            setting = "samples true" if self.keeps_arrays else 'backend "local" or "mongo"'
            raise InputError(
                f"run {self.run_id} {cause}, so it has no samples: stream the shot again as a new "
                f"run, with storage.{setting}"
            )

    def extended_to_cover(self, entries: Iterable[Entry]) -> "Record":
        """Return this record, lengthened if it is live so that it covers the entries' chunks.

        A live run's ledger is written more often than its record, and so runs ahead of it.
        """
        timebase = self.header.timebase
        n_chunks = max((entry.chunk + 1 for entry in entries), default=0)
        if not timebase.is_live or n_chunks <= self.n_chunks:
            return self
        return replace(self, header=self.header.with_length(n_chunks * timebase.chunk_size))

    def segmenting_of(self, output: Output) -> Segmenting:
        """Return how the STFT cuts a chunk into segments for this output."""
        return self.summary_segmenting if output in self.summary else self.segmenting

    def segments(self, output: Output) -> list[int]:
        """Return the number of STFT segments in each chunk, for this output."""
        count = self.segmenting_of(output).count
        return [count(span.n_samples) for span in self.header.timebase.chunks()]

    def coordinates(self, output: Output) -> dict[str, Coordinate]:
        """Return the xarray coordinates of an output over the whole run, by name."""
        coordinates = output.coordinates(self.header.channels)
        segments = self.segments(output)
        coordinates["time"] = ("time", np.array(self.header.timebase.centres()), {"units": "s"})
        coordinates["segments"] = ("time", np.array(segments, int), {})
        if kind_spec(output.kind).has_significance:
            levels = list(map(cache(self.segmenting.significance), segments))
            coordinates["significance"] = ("time", np.array(levels, float), {})
        return coordinates


def decode_record(data: bytes | str, run_id: str, *, is_checked: bool = False) -> Record:
    """Decode a record from JSON, or raise StoreError if it has another format version.

    A damaged record raises msgspec.DecodeError. A checksum must match if there is one. With
    `is_checked` there must be one, except in format 1.
    """
    data = data.encode() if isinstance(data, str) else data
    version = decode_document(data, Versioned).version
    if version is None:
        raise msgspec.ValidationError("it names no format version")
    if version not in READABLE_VERSIONS:
        raise StoreError(
            f"run {run_id} has format version {version} and this Delta reads up to version "
            f"{FORMAT_VERSION}: install a newer release"
        )
    record = decode_document(data, Record, is_checked=is_checked and version > 1)
    if fault := next(_faults(record), None):
        raise msgspec.ValidationError(fault)
    return record


def _faults(record: Record) -> Iterator[str]:
    """Yield the ways in which a record's values do not fit together."""
    if not 0 <= record.started < LATEST_START:
        yield "its start is not a date"
    yield from header_faults(record.header)
    for output in filter(None, [*record.outputs, *record.summary, record.samples]):
        yield from output_faults(output, record.header)
    if record.own_samples:
        yield from sample_faults(record.own_samples, record.header)
    yield from segmenting_faults(record.segmenting)
    yield from segmenting_faults(record.summary_segmenting)


class State(Struct, frozen=True):
    """The status of a run, as its processor last reported it.

    Attributes
    ----------
    status : {"running", "complete", "incomplete", "failed"}
        Whether the run goes on, or how it ended.
    reason : str or None
        Why the run is not complete.
    updated : float
        When the processor wrote this, in seconds since the Unix epoch.
    processor : Process
        The process that wrote this.
    attempt : int
        How often the run has been resumed. Only the latest attempt may write.
    entered : list of (int, int)
        The chunks that had a ledger entry when this was written, so that a shortened ledger shows.
    damaged_arrays : list of (str, list of (int, int))
        Each output in which `verify` has found damage since then, with the chunks.
    has_damaged_metadata : bool
        Whether `verify` has found damage in anything else since then.
    """

    status: Status
    reason: str | None
    updated: float
    processor: Process
    attempt: int = 0
    entered: Ranges = []
    damaged_arrays: list[tuple[str, Ranges]] = []
    has_damaged_metadata: bool = False

    @classmethod
    def now(cls, status: Status, reason: str | None = None, attempt: int = 0) -> "State":
        """Return a state with the current time and the calling process."""
        return cls(status, reason, time.time(), Process.this(), attempt)

    @classmethod
    def lost(cls, attempt: int) -> "State":
        """Return what stands in for an attempt's state that is damaged or missing."""
        return cls("incomplete", LOST_STATE, 0.0, Process(0, ""), attempt)

    @property
    def is_lost(self) -> bool:
        """Whether this only stands in for a state that is damaged or missing."""
        return self.reason == LOST_STATE

    @property
    def is_abandoned(self) -> bool:
        """Whether the status is "running" only because a killed processor could not change it."""
        is_silent = time.time() - self.updated > DEAD_AFTER_S
        return self.status == "running" and (is_silent or self.processor.is_known_dead)


def decode_state(data: bytes, *, is_checked: bool = False) -> State:
    """Decode a state from JSON, as `decode_document` does."""
    return decode_document(data, State, is_checked=is_checked)


def new_run_id(shot: int | None) -> str:
    """Return a new run id, made of the shot number, the local time and a random suffix."""
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    return stamp if shot is None else f"{shot}-{stamp}"


def require_run_id(run_id: str) -> None:
    """Raise InputError unless this text is allowed as a run id."""
    if not NAME_PATTERN.fullmatch(run_id):
        raise InputError(f"{run_id!r} cannot be a run id: {NAME_RULE}")
